package messaging

import (
	"cmp"
	"crypto/rand"
	"encoding/json/jsontext"
	"net/http"
	"regexp"
	"strings"
	"time"
	"uuid"

	"github.com/fxamacker/cbor/v2"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const (
	maxEntriesV2   = 100
	maxIDLengthV2  = 128
	invalidInputV2 = "InvalidInputException"
)

// eventPathPattern matches the only JSONata expression that is supported: a path under $events.
var eventPathPattern = regexp.MustCompile(`^\{%\s*\$events\.([\w.]+)\s*%\}$`)

type busV2 struct {
	name               string
	subscribers        []subscriber
	deduplicationCache wire.ExpiringMap[[2]string, eventResult]
}

// NewBusV2Handler returns the handler of EventBridge v2 calls, which are encoded as CBOR.
func (b *Brokers) NewBusV2Handler() wire.Handler {
	return b.withLock(wire.Operations{
		"CreateEventBus":     newCBORHandler(b.createBusV2),
		"DescribeEventBus":   newCBORHandler(b.describeBusV2),
		"DeleteEventBus":     newCBORHandler(b.deleteBusV2),
		"CreateSubscriber":   newCBORHandler(b.createSubscriber),
		"ListSubscribers":    newCBORHandler(b.listSubscribers),
		"DescribeSubscriber": newCBORHandler(b.describeSubscriber),
		"PutEvents":          newCBORHandler(b.putEventsV2),
	})
}

func newCBORHandler[In, Out any](operation func(wire.Call, In) (Out, error)) wire.Handler {
	strict, _ := cbor.DecOptions{ExtraReturnErrors: cbor.ExtraDecErrorUnknownField}.DecMode() // The options are valid.
	return wire.NewTypedHandler(strict.Unmarshal, cbor.Marshal, operation)
}

type busV2Input struct {
	ARN string `json:"EventBusArn"`
}

func (b *Brokers) findBusV2(arn string) (*busV2, error) {
	found, ok := b.busesV2[arn]
	if !ok {
		return nil, &wire.Error{Status: http.StatusNotFound, Code: "ResourceNotFoundException", Message: "the event bus does not exist"}
	}
	return found, nil
}

func (b *Brokers) createBusV2(call wire.Call, in struct{ Name, ClientToken, Description string }) (wire.Object, error) {
	if !busNamePattern.MatchString(in.Name) {
		return nil, wire.Errorf(invalidInputV2, "Name must be 1 to 256 letters, digits, dots, hyphens or underscores")
	}
	arn := wire.FormatARN("events", "event-busv2/"+in.Name+"/"+strings.ToLower(rand.Text()[:25]))
	b.busesV2[arn] = &busV2{name: in.Name, deduplicationCache: wire.ExpiringMap[[2]string, eventResult]{TTL: deduplicationWindow}}
	return b.describeBusV2(call, busV2Input{arn})
}

func (b *Brokers) describeBusV2(_ wire.Call, in busV2Input) (wire.Object, error) {
	found, err := b.findBusV2(in.ARN)
	if err != nil {
		return nil, err
	}
	return wire.Object{"EventBusArn": in.ARN, "Name": found.name, "State": "ACTIVE"}, nil
}

func (b *Brokers) deleteBusV2(_ wire.Call, in busV2Input) (struct{}, error) {
	_, err := b.findBusV2(in.ARN)
	delete(b.busesV2, in.ARN)
	return struct{}{}, err
}

type busV2Entry struct {
	event
	Time           time.Time
	SystemMetadata struct {
		GroupID         string `json:"EventGroupId,omitempty"`
		DeduplicationID string `json:"DeduplicationId,omitempty"`
	}
}

type putEventsV2Input struct {
	busV2Input
	Entries []busV2Entry
}

func (b *Brokers) putEventsV2(call wire.Call, in putEventsV2Input) (out putEventsOutput, err error) {
	eventBus, err := b.findBusV2(in.ARN)
	if err != nil {
		return out, err
	}
	size := 0
	for _, entry := range in.Entries {
		size += entry.computeSize(!entry.Time.IsZero())
		if ids := entry.SystemMetadata; entry.exceedsLengthLimits() || max(len(ids.GroupID), len(ids.DeduplicationID)) > maxIDLengthV2 {
			return out, wire.Errorf(invalidInputV2, "an entry's Source, DetailType, EventGroupId or DeduplicationId is too long")
		}
	}
	// AWS documents no size limit for PutEvents, so this is the 1 MiB limit of PutRawEvents.
	if len(in.Entries) < 1 || len(in.Entries) > maxEntriesV2 || size > mebibyte {
		return out, wire.Errorf(invalidInputV2, "Entries must have 1 to %d entries, of at most %d bytes in total", maxEntriesV2, mebibyte)
	}
	for _, entry := range in.Entries {
		out.executeEntry(call, entry.event, func() eventResult { return b.routeEventV2(in.ARN, eventBus, entry) })
	}
	return out, nil
}

func (b *Brokers) routeEventV2(arn string, eventBus *busV2, entry busV2Entry) eventResult {
	ids := entry.SystemMetadata
	key := [2]string{ids.GroupID, ids.DeduplicationID}
	if first, ok := eventBus.deduplicationCache.Get(key, b.now()); ok {
		first.SuccessCode = "DEDUPLICATED"
		return first
	}
	result := eventResult{EventID: uuid.New().String(), SequenceNumber: b.allocateSequenceNumber(), SuccessCode: "PUBLISHED"}
	if ids.DeduplicationID != "" {
		eventBus.deduplicationCache.Put(key, result, b.now())
	}
	b.onPublish(Publication{Destination: arn, Body: entry.Detail, GroupID: ids.GroupID, DeduplicationID: ids.DeduplicationID})

	body := entry.encodeForTarget(result.EventID, cmp.Or(entry.Time, b.now()))
	evaluateExpression := func(text string) string {
		if path := eventPathPattern.FindStringSubmatch(text); path != nil {
			return evaluatePath(encodeEnvelope(wire.Object{"Data": jsontext.Value(body), "SystemMetadata": ids}), path[1])
		}
		return text
	}
	for _, s := range eventBus.subscribers {
		if s.matches(jsontext.Value(body)) {
			b.deliverMessage(s.TargetARN, message{
				Body: body, GroupID: evaluateExpression(s.SqsParameters.GroupID), DeduplicationID: evaluateExpression(s.SqsParameters.DeduplicationID),
			})
		}
	}
	return result
}
