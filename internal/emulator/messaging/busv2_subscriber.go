package messaging

import (
	"net/http"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/dynabox/dynabox/internal/emulator/pattern"
	"github.com/dynabox/dynabox/internal/emulator/wire"
)

type subscriber struct {
	invocation
	name    string
	filters []subscriberFilter
	matches pattern.Pattern
}

type subscriberFilter struct{ Pattern, Scope string }

type invocation struct {
	TargetARN     string `json:"TargetArn"`
	RoleARN       string `json:"RoleArn"`
	SqsParameters struct {
		GroupID         string `json:"MessageGroupId"`
		DeduplicationID string `json:"MessageDeduplicationId"`
	}
}

type createSubscriberInput struct {
	busV2Input
	Name, ClientToken, Description, Type string
	InvokeConfiguration                  invocation
	FilterConfiguration                  struct {
		Filters []subscriberFilter
	}
	RetryPolicy cbor.RawMessage // ignored: each delivery is attempted once
}

func (b *Brokers) createSubscriber(_ wire.Call, in createSubscriberInput) (wire.Object, error) {
	eventBus, err := b.findBusV2(in.ARN)
	if err != nil {
		return nil, err
	}
	invoke := in.InvokeConfiguration
	if err := validateTarget(invoke.TargetARN); err != nil {
		return nil, err
	}
	for _, text := range []string{invoke.SqsParameters.GroupID, invoke.SqsParameters.DeduplicationID} {
		if strings.Contains(text, "{%") && !eventPathPattern.MatchString(text) {
			return nil, wire.NewUnsupportedError("the expression %q; expected a path under $events", text)
		}
	}
	var filters []pattern.Pattern
	for _, filter := range in.FilterConfiguration.Filters {
		if filter.Scope != "DATA" {
			return nil, wire.NewUnsupportedError("the filter scope %q", filter.Scope)
		}
		matches, err := pattern.Compile(filter.Pattern)
		if err != nil {
			return nil, wire.Errorf(invalidInputV2, "the filter is not valid: %v", err)
		}
		filters = append(filters, matches)
	}
	eventBus.subscribers = append(eventBus.subscribers, subscriber{invoke, in.Name, in.FilterConfiguration.Filters, pattern.MatchAll(filters)})
	return wire.Object{
		"SubscriberArn": formatSubscriberARN(in.Name), "EventBusArn": in.ARN, "Name": in.Name, "State": "RUNNING",
	}, nil
}

func formatSubscriberARN(name string) string { return wire.FormatARN("events", "subscriber/"+name) }

func (b *Brokers) listSubscribers(_ wire.Call, in busV2Input) (wire.Object, error) {
	eventBus, err := b.findBusV2(in.ARN)
	if err != nil {
		return nil, err
	}
	summaries := []wire.Object{}
	for _, s := range eventBus.subscribers {
		summaries = append(summaries, wire.Object{"Name": s.name, "SubscriberArn": formatSubscriberARN(s.name), "TargetArn": s.TargetARN, "State": "RUNNING"})
	}
	return wire.Object{"Subscribers": summaries}, nil
}

type subscriberInput struct {
	ARN string `json:"SubscriberArn"`
}

func (b *Brokers) describeSubscriber(_ wire.Call, in subscriberInput) (wire.Object, error) {
	for _, eventBus := range b.busesV2 {
		for _, s := range eventBus.subscribers {
			if formatSubscriberARN(s.name) == in.ARN {
				return wire.Object{"Name": s.name, "SubscriberArn": in.ARN, "State": "RUNNING", "FilterConfiguration": wire.Object{"Filters": s.filters}}, nil
			}
		}
	}
	return nil, &wire.Error{Status: http.StatusNotFound, Code: "ResourceNotFoundException", Message: "the subscriber does not exist"}
}
