package dev

import (
	"encoding/xml"
	"net/http"

	"github.com/caarlos0/env/v11"

	"github.com/dynabox/dynabox/internal/emulator/wire"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
)

type output struct{ OutputKey, Description, OutputValue string }

// serveDescribeStacks implements CloudFormation's DescribeStacks, and rejects every other action.
func (s *Server) serveDescribeStacks(w http.ResponseWriter, r *http.Request) {
	switch name := r.FormValue("StackName"); {
	case r.FormValue("Action") != "DescribeStacks":
		writeError(w, "UnsupportedLocally", "dynabox dev has only DynamoDB, its streams, EventBridge, SQS and SNS")
	case name != StackName:
		writeError(w, "ValidationError", "Stack with id "+name+" does not exist")
	default:
		writeXML(w, http.StatusOK, struct {
			XMLName xml.Name `xml:"DescribeStacksResponse"`
			Name    string   `xml:"DescribeStacksResult>Stacks>member>StackName"`
			Outputs []output `xml:"DescribeStacksResult>Stacks>member>Outputs>member"`
		}{Name: StackName, Outputs: s.listOutputs()})
	}
}

func (s *Server) listOutputs() []output {
	s.mu.Lock()
	defer s.mu.Unlock()
	outputs := []output{newOutput("Outbox", stackoutput.OutboxDescription,
		stackoutput.Outbox{Table: stackoutput.Table(s.Table), Destination: s.Destination, History: env.ToMap(s.GetEnvironment())["DYNABOX_HISTORY"]})}
	for name, f := range s.functions {
		outputs = append(outputs, newOutput(name, stackoutput.ConsumerDescription, s.describeConsumer(f)))
	}
	return outputs
}

func newOutput[T stackoutput.Outbox | stackoutput.Consumer](key, description string, value T) output {
	text, _ := wire.EncodeJSON(value) // strings and booleans cannot fail
	return output{key, description, string(text)}
}

func (s *Server) describeConsumer(f *function) stackoutput.Consumer {
	description := stackoutput.Consumer{
		Name: f.declared.Name, Sources: stackoutput.ListSources(f.declared), Table: stackoutput.Table(s.Table),
		Queue: f.QueueURL, DeadLetterQueue: f.DeadLetterURL,
	}
	if description.CapturedTables = f.declared.CapturedTables; f.IsCapture() {
		description.Function = f.declared.Name
	}
	return description
}

func writeError(w http.ResponseWriter, code, message string) {
	w.Header().Set("X-Amzn-Errortype", code) // for clients that do not parse XML
	writeXML(w, http.StatusBadRequest, struct {
		XMLName xml.Name `xml:"ErrorResponse"`
		Code    string   `xml:"Error>Code"`
		Message string   `xml:"Error>Message"`
	}{Code: code, Message: message})
}

func writeXML[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(body) // fails only if the client has disconnected
}
