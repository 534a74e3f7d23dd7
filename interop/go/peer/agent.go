package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"iter"
	"net"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Not the root, so that a client has to take the path from the card.
const path = "/go/a2a"

func runAgent(binding string, own *identity) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	url := "http://" + listener.Addr().String() + path
	if own != nil {
		listener, url = tls.NewListener(listener, own.serverTLS()), strings.Replace(url, "http", "https", 1)
	}
	handler, routes := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(execute)), http.NewServeMux()
	switch binding {
	case "JSONRPC":
		routes.Handle(path, a2asrv.NewJSONRPCHandler(handler))
	case "HTTP+JSON":
		routes.Handle(path+"/", http.StripPrefix(path, a2asrv.NewRESTHandler(handler)))
	case "GRPC":
		server, port := grpc.NewServer(grpc.Creds(credentials.NewTLS(own.serverTLS()))), must(net.Listen("tcp", "127.0.0.1:0"))
		a2agrpc.NewHandler(handler).RegisterWith(server)
		url = port.Addr().String()
		go func() { check(server.Serve(port)) }()
	}

	card := &a2a.AgentCard{
		Name:                "go",
		Description:         "An agent on the official Go SDK",
		Version:             "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(url, a2a.TransportProtocol(binding))},
		Capabilities:        a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:   []string{"text/plain"},
		DefaultOutputModes:  []string{"text/plain"},
	}
	for _, name := range []string{"shout", "spell", "greet", "wait"} {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: name, Name: name, Description: name, Tags: []string{"test"}})
	}
	routes.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(card))
	report(map[string]any{"address": listener.Addr().String()})
	check(http.Serve(listener, routes))
}

func execute(ctx context.Context, run *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		first, events := run.Message, []a2a.Event{a2a.NewSubmittedTask(run, run.Message)}
		if run.StoredTask != nil {
			first, events = run.StoredTask.History[0], nil
		}
		events = append(events, a2a.NewStatusUpdateEvent(run, a2a.TaskStateWorking, nil))
		rest, err := answer(run, first.Metadata["skillId"])
		for _, event := range append(events, rest...) {
			if !yield(event, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		} else if rest == nil {
			<-ctx.Done()
		}
	}
}

// answer gives no event for a task that works until it is canceled.
func answer(run *a2asrv.ExecutorContext, skill any) ([]a2a.Event, error) {
	var events []a2a.Event
	switch text := run.Message.Parts[0].Text(); {
	case skill == "shout":
		events = append(events, a2a.NewArtifactEvent(run, a2a.NewTextPart(strings.ToUpper(text))))
	case skill == "spell":
		characters := strings.Split(text, "")
		for index, character := range characters {
			chunk := a2a.NewArtifactUpdateEvent(run, "word", a2a.NewTextPart(character))
			chunk.Append, chunk.LastChunk = index > 0, index == len(characters)-1
			events = append(events, chunk)
		}
	case skill == "greet" && run.StoredTask == nil:
		question := a2a.NewMessageForTask(a2a.MessageRoleAgent, run, a2a.NewTextPart("Who is there?"))
		return []a2a.Event{a2a.NewStatusUpdateEvent(run, a2a.TaskStateInputRequired, question)}, nil
	case skill == "greet":
		events = append(events, a2a.NewArtifactEvent(run, a2a.NewTextPart("Hello, "+text)))
	case skill == "wait":
		return nil, nil
	default:
		return nil, fmt.Errorf("unknown skill %v", skill)
	}
	return append(events, a2a.NewStatusUpdateEvent(run, a2a.TaskStateCompleted, nil)), nil
}
