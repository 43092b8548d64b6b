package messaging

import (
	"container/list"
	"crypto/rand"
	"strconv"
	"time"
	"uuid"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

type queue struct {
	messageValidator
	name     string
	tags     settings
	messages list.List                // of *storedMessage, oldest first
	byID     map[string]*list.Element // index of messages

	deadLetterARN   string // parsed from RedrivePolicy
	maxReceiveCount int
}

// storedMessage is a message in a queue.
type storedMessage struct {
	message
	messageIdentity
	sentAt, visibleAt, firstReceivedAt time.Time
	lastReceivedAt                     time.Time
	receiveCount                       int
	receiptHandle                      string // of the latest receive
	deadLetterSource                   string
	isDuplicated                       bool
}

func formatQueueARN(name string) string { return wire.FormatARN("sqs", name) }

func (q *queue) validateQueueMessage(m message) *wire.Error {
	if !isValidSQSText(m.Body) {
		return wire.Errorf("InvalidMessageContents", "the message contains characters outside the allowed set")
	}
	if delay := m.DelaySeconds; delay != nil && *delay != 0 && (q.isFIFO() || *delay < 0 || *delay > numericSettings["DelaySeconds"].max) {
		return wire.Errorf(q.invalidParameterCode, "DelaySeconds is out of range, or the queue is FIFO")
	}
	return q.validateMessage(m)
}

func (b *Brokers) enqueueMessage(q *queue, m message) (identity messageIdentity, isNew bool) {
	if identity, isNew = b.assignIdentity(&q.messageValidator, &m); isNew {
		now := b.now()
		q.appendMessage(&storedMessage{message: m, messageIdentity: identity, sentAt: now, visibleAt: now.Add(q.getDuration("DelaySeconds", m.DelaySeconds))})
	}
	return identity, isNew
}

func (q *queue) appendMessage(m *storedMessage) { q.byID[m.MessageID] = q.messages.PushBack(m) }

func (q *queue) removeMessage(m *storedMessage) {
	q.messages.Remove(q.byID[m.MessageID])
	delete(q.byID, m.MessageID)
}

// iterateMessages yields the messages, oldest first. visit may remove the current message.
func (q *queue) iterateMessages(visit func(*storedMessage) bool) {
	for element := q.messages.Front(); element != nil; {
		m, next := element.Value.(*storedMessage), element.Next()
		if !visit(m) {
			return
		}
		element = next
	}
}

// dequeueMessages receives up to limit messages. On a FIFO queue, an in-flight message blocks the rest of its group.
func (b *Brokers) dequeueMessages(call wire.Call, q *queue, limit int, visibility time.Duration) (messages []*storedMessage) {
	now, blocked := b.now(), map[string]bool{}
	retention := q.getDuration("MessageRetentionPeriod", nil)
	deadLetters := b.queues[q.deadLetterARN]
	var ready []*storedMessage
	for m := range q.iterateMessages {
		switch {
		case !b.DisableRetention && now.Sub(m.sentAt) > retention:
			q.removeMessage(m)
		case m.visibleAt.After(now) || blocked[m.GroupID]:
			blocked[m.GroupID] = q.isFIFO()
		case deadLetters != nil && m.receiveCount >= q.maxReceiveCount:
			q.removeMessage(m)
			m.deadLetterSource = formatQueueARN(q.name)
			deadLetters.appendMessage(m)
			if b.OnMaxReceives != nil {
				b.OnMaxReceives(q.name, m.Body)
			}
		default:
			ready = append(ready, m)
		}
		if len(ready) == limit+maxBatchEntries { // the extra messages are candidates for a Reorder fault
			break
		}
	}
	for i := 1; i < len(ready) && !q.isFIFO(); i++ {
		for j := i; j > 0 && call.ShouldInject(wire.Reorder); j-- {
			ready[j-1], ready[j] = ready[j], ready[j-1]
		}
	}
	messages = ready[:min(limit, len(ready))]
	for _, m := range messages {
		if !m.isDuplicated && m.deadLetterSource == "" && call.ShouldInject(wire.Duplicate) {
			q.duplicateMessage(m)
		}
		if m.receiveCount++; m.receiveCount == 1 {
			m.firstReceivedAt = now
		}
		m.lastReceivedAt, m.visibleAt, m.receiptHandle = now, now.Add(visibility), m.MessageID+"/"+rand.Text()
	}
	return messages
}

// duplicateMessage enqueues a copy of m with a new MessageID, as when a bus or a relay sends an event twice.
func (q *queue) duplicateMessage(m *storedMessage) {
	m.isDuplicated = true
	duplicate := *m
	duplicate.MessageID, duplicate.receiveCount = uuid.New().String(), 0
	q.appendMessage(&duplicate)
}

func (m *storedMessage) buildSystemAttributes() map[string]string {
	attributes := map[string]string{
		"SenderId":                         wire.Account,
		"SentTimestamp":                    strconv.FormatInt(m.sentAt.UnixMilli(), 10),
		"ApproximateFirstReceiveTimestamp": strconv.FormatInt(m.firstReceivedAt.UnixMilli(), 10),
		"ApproximateReceiveCount":          strconv.Itoa(m.receiveCount),
	}
	for name, value := range map[string]string{
		"MessageGroupId": m.GroupID, "MessageDeduplicationId": m.DeduplicationID,
		"SequenceNumber": m.SequenceNumber, "DeadLetterQueueSourceArn": m.deadLetterSource,
	} {
		if value != "" {
			attributes[name] = value
		}
	}
	return attributes
}

func (q *queue) countMessages(now time.Time) settings {
	var visible, inFlight, delayed int
	for m := range q.iterateMessages {
		switch {
		case !m.visibleAt.After(now):
			visible++
		case m.receiveCount > 0:
			inFlight++
		default:
			delayed++
		}
	}
	return settings{
		"ApproximateNumberOfMessages":           strconv.Itoa(visible),
		"ApproximateNumberOfMessagesNotVisible": strconv.Itoa(inFlight),
		"ApproximateNumberOfMessagesDelayed":    strconv.Itoa(delayed),
	}
}

// visitMessages calls visit, under the lock, with each message of a queue, oldest first.
func (b *Brokers) visitMessages(queueURL string, visit func(*queue, *storedMessage)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	q, err := b.findQueue(queueURL)
	if err != nil {
		return err
	}
	for m := range q.iterateMessages {
		visit(q, m)
	}
	return nil
}

// ExpireVisibilityTimeouts makes every in-flight or delayed message of a queue visible.
func (b *Brokers) ExpireVisibilityTimeouts(queueURL string) (messageCount int, err error) {
	err = b.visitMessages(queueURL, func(_ *queue, m *storedMessage) { m.visibleAt, messageCount = time.Time{}, messageCount+1 })
	return messageCount, err
}

// ListMessageBodies returns the body of every message in a queue, oldest first, without receiving any.
func (b *Brokers) ListMessageBodies(queueURL string) (bodies []string, err error) {
	err = b.visitMessages(queueURL, func(_ *queue, m *storedMessage) { bodies = append(bodies, m.Body) })
	return bodies, err
}

// QueuedMessage describes a message in a queue.
type QueuedMessage struct {
	ID, Body       string
	RemainingDelay time.Duration // until it is visible
}

// ListUnblockedMessages returns a queue's messages, oldest first, without receiving any. For a FIFO queue it returns
// only the first message of each group, with the delay that blocks the group.
func (b *Brokers) ListUnblockedMessages(queueURL string) (messages []QueuedMessage, err error) {
	now, blocked := b.now(), map[string]bool{}
	err = b.visitMessages(queueURL, func(q *queue, m *storedMessage) {
		if !blocked[m.GroupID] {
			messages, blocked[m.GroupID] = append(messages, QueuedMessage{m.MessageID, m.Body, max(m.visibleAt.Sub(now), 0)}), q.isFIFO()
		}
	})
	return messages, err
}
