package messaging

import (
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const (
	maxWaitSeconds       = 20
	maxVisibilitySeconds = 43_200
	longPollInterval     = 10 * time.Millisecond
)

type sendResult struct {
	messageIdentity
	ID                     string `json:"Id,omitempty"`
	MD5OfMessageBody       string
	MD5OfMessageAttributes string `json:",omitempty"`
}

func (b *Brokers) sendToQueue(q *queue, id string, m message) (sendResult, *wire.Error) {
	if err := q.validateQueueMessage(m); err != nil {
		return sendResult{}, err
	}
	identity, isNew := b.enqueueMessage(q, m)
	if isNew {
		b.onPublish(m.newPublication(formatQueueARN(q.name)))
	}
	return sendResult{identity, id, computeMD5([]byte(m.Body)), computeAttributesMD5(m.Attributes)}, nil
}

type sendInput struct {
	queueInput
	message
}

func (b *Brokers) sendMessage(_ wire.Call, q *queue, in sendInput) (sendResult, error) {
	out, err := b.sendToQueue(q, "", in.message)
	if err != nil {
		return out, err
	}
	return out, nil
}

type sendBatchInput struct {
	queueInput
	Entries []struct {
		entryID
		message
	}
}

func (b *Brokers) sendMessageBatch(call wire.Call, q *queue, in sendBatchInput) (out batchOutput[sendResult], err error) {
	ids, size := make([]string, len(in.Entries)), 0
	for i, entry := range in.Entries {
		ids[i], size = entry.ID, size+entry.computeSize()
	}
	if err := validateBatch(ids, size, mebibyte); err != nil {
		return out, err
	}
	for _, entry := range in.Entries {
		out.executeEntry(call, entry.ID, func() (sendResult, *wire.Error) { return b.sendToQueue(q, entry.ID, entry.message) })
	}
	return out, nil
}

type receiveInput struct {
	queueInput
	MaxNumberOfMessages, VisibilityTimeout, WaitTimeSeconds            *int
	AttributeNames, MessageSystemAttributeNames, MessageAttributeNames []string
}

type receivedMessage struct {
	MessageID                      string `json:"MessageId"`
	ReceiptHandle, Body, MD5OfBody string
	Attributes                     map[string]string           `json:",omitempty"`
	MessageAttributes              map[string]messageAttribute `json:",omitempty"`
	MD5OfMessageAttributes         string                      `json:",omitempty"`
}

type receiveOutput struct {
	Messages []receivedMessage `json:",omitempty"`
}

func isOutOfRange(n *int, low, high int) bool { return n != nil && (*n < low || *n > high) }

func (b *Brokers) receiveMessage(call wire.Call, q *queue, in receiveInput) (out receiveOutput, err error) {
	if isOutOfRange(in.MaxNumberOfMessages, 1, maxBatchEntries) || isOutOfRange(in.WaitTimeSeconds, 0, maxWaitSeconds) ||
		isOutOfRange(in.VisibilityTimeout, 0, maxVisibilitySeconds) {
		return out, wire.Errorf(q.invalidParameterCode, "MaxNumberOfMessages, WaitTimeSeconds or VisibilityTimeout is out of range")
	}
	limit := 1
	if in.MaxNumberOfMessages != nil {
		limit = *in.MaxNumberOfMessages
	}
	visibility := q.getDuration("VisibilityTimeout", in.VisibilityTimeout)
	deadline := time.Now().Add(q.getDuration("ReceiveMessageWaitTimeSeconds", in.WaitTimeSeconds))
	messages := b.dequeueMessages(call, q, limit, visibility)
	for len(messages) == 0 && time.Now().Before(deadline) && b.waitPollInterval(call) {
		messages = b.dequeueMessages(call, q, limit, visibility)
	}
	for _, m := range messages {
		attributes := selectAttributes(m.Attributes, in.MessageAttributeNames)
		out.Messages = append(out.Messages, receivedMessage{
			MessageID: m.MessageID, ReceiptHandle: m.receiptHandle, Body: m.Body, MD5OfBody: computeMD5([]byte(m.Body)),
			Attributes:        selectAttributes(m.buildSystemAttributes(), append(in.AttributeNames, in.MessageSystemAttributeNames...)),
			MessageAttributes: attributes, MD5OfMessageAttributes: computeAttributesMD5(attributes),
		})
	}
	return out, nil
}

// waitPollInterval releases the lock for longPollInterval. It returns false if the client disconnects.
func (b *Brokers) waitPollInterval(call wire.Call) bool {
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-time.After(longPollInterval):
		return true
	case <-call.Disconnected:
		return false
	}
}

type handleInput struct {
	ReceiptHandle     string
	VisibilityTimeout int
}

// handleAction operates on the message identified by a receipt handle. m is nil if the handle is stale.
type handleAction func(q *queue, m *storedMessage, in handleInput) *wire.Error

func (action handleAction) applyToQueue(q *queue, in handleInput) *wire.Error {
	id, _, ok := strings.Cut(in.ReceiptHandle, "/")
	if !ok {
		return wire.Errorf("ReceiptHandleIsInvalid", "the receipt handle is not valid")
	}
	if element, ok := q.byID[id]; ok {
		if m := element.Value.(*storedMessage); m.receiptHandle == in.ReceiptHandle {
			return action(q, m, in)
		}
	}
	return action(q, nil, in)
}

// deleteMessage succeeds without deleting the message if the handle is stale, which AWS documents as possible.
func (*Brokers) deleteMessage(q *queue, m *storedMessage, _ handleInput) *wire.Error {
	if m != nil {
		q.removeMessage(m)
	}
	return nil
}

func (b *Brokers) changeVisibility(q *queue, m *storedMessage, in handleInput) *wire.Error {
	if isOutOfRange(&in.VisibilityTimeout, 0, maxVisibilitySeconds) {
		return wire.Errorf(q.invalidParameterCode, "VisibilityTimeout must be from 0 to %d", maxVisibilitySeconds)
	}
	if m == nil || !m.visibleAt.After(b.now()) {
		return wire.Errorf("MessageNotInflight", "the message is not in flight")
	}
	visibleAt := b.now().Add(time.Duration(in.VisibilityTimeout) * time.Second)
	if visibleAt.Sub(m.lastReceivedAt) > maxVisibilitySeconds*time.Second {
		return wire.Errorf(q.invalidParameterCode, "VisibilityTimeout %d ends more than %d seconds after the message was received", in.VisibilityTimeout, maxVisibilitySeconds)
	}
	m.visibleAt = visibleAt
	return nil
}

type singleHandleInput struct {
	queueInput
	handleInput
}

func newSingleOperation(action handleAction) func(wire.Call, *queue, singleHandleInput) (struct{}, error) {
	return func(_ wire.Call, q *queue, in singleHandleInput) (struct{}, error) {
		if err := action.applyToQueue(q, in.handleInput); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, nil
	}
}

type batchHandleInput struct {
	queueInput
	Entries []struct {
		entryID
		handleInput
	}
}

func newBatchOperation(action handleAction) func(wire.Call, *queue, batchHandleInput) (batchOutput[entryID], error) {
	return func(call wire.Call, q *queue, in batchHandleInput) (out batchOutput[entryID], err error) {
		ids := make([]string, len(in.Entries))
		for i, entry := range in.Entries {
			ids[i] = entry.ID
		}
		if err := validateBatch(ids, 0, 0); err != nil {
			return out, err
		}
		for _, entry := range in.Entries {
			out.executeEntry(call, entry.ID, func() (entryID, *wire.Error) { return entry.entryID, action.applyToQueue(q, entry.handleInput) })
		}
		return out, nil
	}
}
