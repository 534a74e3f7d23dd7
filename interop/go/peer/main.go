// Command peer is a client and an agent on the official Go SDK, with go-spiffe for their identities.
//
//	peer client URL BINDING [CERTIFICATE KEY CA]
//	peer agent BINDING [CERTIFICATE KEY CA]
//	peer workload
//
// Without files it uses the Workload API that SPIFFE_ENDPOINT_SOCKET names, and without that, plain HTTP.
// Commands, reports and skills are those of the Python scripts.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
)

func main() {
	ctx, arguments := context.Background(), os.Args[2:]
	switch os.Args[1] {
	case "client":
		runClient(ctx, arguments[0], arguments[1], identityOf(ctx, arguments[2:]))
	case "agent":
		runAgent(arguments[0], identityOf(ctx, arguments[1:]))
	case "workload":
		reportWorkload(ctx)
	default:
		log.Fatalf("unknown command %s", os.Args[1])
	}
}

func report(members map[string]any) {
	check(json.NewEncoder(os.Stdout).Encode(members))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
