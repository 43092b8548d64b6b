// Package messaging emulates SQS, SNS and both EventBridge buses. Rules, subscribers and topics deliver only to queues,
// synchronously within the publishing call.
package messaging

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dynabox/dynabox/internal/emulator/wire"
	"github.com/dynabox/dynabox/internal/jsonvalue"
)

const (
	maxBatchEntries     = 10
	mebibyte            = 1 << 20
	deduplicationWindow = 5 * time.Minute
)

// Publication is an entry that a broker accepted from a caller, and did not drop as a duplicate.
type Publication struct {
	// Destination is the ARN of the bus, queue or topic.
	Destination string
	// Body is the Detail, MessageBody or Message.
	Body                     string
	GroupID, DeduplicationID string
}

// Brokers holds every queue, topic and bus of one endpoint.
type Brokers struct {
	// DisableRetention keeps messages beyond MessageRetentionPeriod. Set it before the first call.
	DisableRetention bool
	// OnMaxReceives, if set, is called under the lock for each message that a RedrivePolicy moves to a dead-letter queue.
	OnMaxReceives func(queueName, body string)

	url       string
	now       func() time.Time
	onPublish func(Publication)

	mu       sync.Mutex
	queues   map[string]*queue // all four maps are keyed by ARN
	topics   map[string]*topic
	buses    map[string]*bus
	busesV2  map[string]*busV2
	sequence int
}

// NewBrokers returns brokers whose queue URLs start with url. onPublish is called under the lock.
func NewBrokers(url string, now func() time.Time, onPublish func(Publication)) *Brokers {
	return &Brokers{
		url: url, now: now, onPublish: onPublish,
		queues: map[string]*queue{}, topics: map[string]*topic{}, busesV2: map[string]*busV2{},
		buses: map[string]*bus{resolveBusARN("default"): {}},
	}
}

// withLock serializes the calls to operations.
func (b *Brokers) withLock(operations wire.Operations) wire.Handler {
	return func(call wire.Call) ([]byte, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return operations.Handle(call)
	}
}

func (b *Brokers) allocateSequenceNumber() string {
	b.sequence++
	return fmt.Sprintf("1%019d", b.sequence)
}

// deliverMessage enqueues m in the target queue. As on AWS, a message that the queue rejects is dropped.
func (b *Brokers) deliverMessage(queueARN string, m message) {
	if q, ok := b.queues[queueARN]; ok && q.validateQueueMessage(m) == nil {
		b.enqueueMessage(q, m)
	}
}

func validateTarget(arn string) error {
	if !strings.HasPrefix(arn, formatQueueARN("")) {
		return wire.NewUnsupportedError("the target %q; expected the ARN of a local SQS queue", arn)
	}
	return nil
}

// encodeEnvelope encodes the JSON object that a broker wraps around a message. It preserves the escapes of embedded JSON.
func encodeEnvelope(members wire.Object) string {
	encoded, err := json.Marshal(members, wire.JSONOptions, jsontext.PreserveRawStrings(true))
	if err != nil {
		panic(err) // Members are strings or JSON values that were validated on input.
	}
	return string(encoded)
}

func isJSONObject(text string) bool {
	value := jsontext.Value(text)
	return value.Kind() == '{' && value.IsValid(wire.JSONOptions)
}

// evaluatePath returns the value at a dot-separated path: the content of a string, the JSON text of another value,
// or "" if it is absent or null.
func evaluatePath(document, path string) string {
	value := jsonvalue.Value(document)
	for name := range strings.SplitSeq(path, ".") {
		value = value.GetMember(name)
	}
	if kind := value.Kind(); kind == '"' || kind == 'n' {
		return value.UnquoteOrEmpty()
	}
	return string(value)
}
