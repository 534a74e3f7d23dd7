package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

var codes = map[error]int{a2a.ErrTaskNotFound: -32001, a2a.ErrTaskNotCancelable: -32002}

type command struct {
	Method string
	Params json.RawMessage
}

func runClient(ctx context.Context, url, binding string, own *identity) {
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: own.clientTLS(), ForceAttemptHTTP2: true}}
	transport := map[string]a2aclient.FactoryOption{
		"JSONRPC":   a2aclient.WithJSONRPCTransport(web),
		"HTTP+JSON": a2aclient.WithRESTTransport(web),
		"GRPC":      a2agrpc.WithGRPCTransport(grpc.WithTransportCredentials(credentials.NewTLS(own.clientTLS()))),
	}[binding]
	card := must(agentcard.NewResolver(web).Resolve(ctx, url))
	client := must(a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), transport))

	commands := json.NewDecoder(os.Stdin)
	for {
		var next command
		err := commands.Decode(&next)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		if results, err := call(ctx, client, next); err == nil {
			report(map[string]any{"results": results})
		} else {
			report(map[string]any{"error": map[string]any{"code": codeOf(err), "message": err.Error()}})
		}
	}
}

func call(ctx context.Context, client *a2aclient.Client, next command) ([]any, error) {
	switch next.Method {
	case "SendMessage":
		reply, err := client.SendMessage(ctx, decoded[a2a.SendMessageRequest](next.Params))
		return []any{a2a.StreamResponse{Event: reply}}, err
	case "SendStreamingMessage":
		var events []any
		for event, err := range client.SendStreamingMessage(ctx, decoded[a2a.SendMessageRequest](next.Params)) {
			if err != nil {
				return nil, err
			}
			events = append(events, a2a.StreamResponse{Event: event})
		}
		return events, nil
	case "GetTask":
		task, err := client.GetTask(ctx, decoded[a2a.GetTaskRequest](next.Params))
		return []any{task}, err
	case "CancelTask":
		task, err := client.CancelTask(ctx, decoded[a2a.CancelTaskRequest](next.Params))
		return []any{task}, err
	default:
		return nil, fmt.Errorf("unknown method %s", next.Method)
	}
}

func decoded[T any](params json.RawMessage) *T {
	request := new(T)
	check(json.Unmarshal(params, request))
	return request
}

func codeOf(err error) int {
	for kind, code := range codes {
		if errors.Is(err, kind) {
			return code
		}
	}
	return 0
}
