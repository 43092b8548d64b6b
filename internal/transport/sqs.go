package transport

import (
	"context"
	"encoding/json/v2"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

// sqsBatch comes from an SQS event source mapping that reports batch item failures.
type sqsBatch struct {
	sqs      *SQS
	messages []Message
}

func (b sqsBatch) ListMessages() []Message { return b.messages }
func (sqsBatch) CountsDeliveries() bool    { return true }

func (b sqsBatch) IsLastDelivery(ctx context.Context, message *Message, delay time.Duration) bool {
	return b.sqs.getQueue(ctx, message.queueARN).isLastDelivery(message, delay)
}

// ReportResults delays the messages that stay in the queue, and lists them.
func (b sqsBatch) ReportResults(ctx context.Context, results []Result) ([]byte, error) {
	type failure struct {
		ID string `json:"itemIdentifier"`
	}
	var failures []failure
	var delays []delayedMessage
	for i, result := range results {
		if message := &b.messages[i]; result.Err != nil {
			failures = append(failures, failure{message.QueueID})
			if message.receiptHandle != "" {
				delays = append(delays, delayedMessage{message, result.Delay})
			}
		}
	}
	if len(delays) > 0 {
		if deadline, ok := ctx.Deadline(); ok { // the response must be returned in time
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
			defer cancel()
		}
		queue := b.sqs.getQueue(ctx, delays[0].queueARN)
		var calls sync.WaitGroup
		for chunk := range slices.Chunk(delays, maxSQSBatch) {
			calls.Go(func() {
				if err := queue.delayMessages(ctx, chunk); err != nil {
					b.sqs.logger.LogAttrs(ctx, slog.LevelWarn, "messages not delayed; they return after the queue's visibility timeout", slog.Any("error", err))
				}
			})
		}
		calls.Wait()
	}
	return json.Marshal(map[string][]failure{"batchItemFailures": failures})
}

func (m *Message) setSystemAttribute(name, value string) {
	switch name {
	case "MessageGroupId":
		m.Group = value
	case "ApproximateReceiveCount":
		m.ReceiveCount = parseInteger(value)
	case "SentTimestamp":
		m.SentAt = time.UnixMilli(int64(parseInteger(value)))
	case "ApproximateFirstReceiveTimestamp":
		m.FirstReceivedAt = time.UnixMilli(int64(parseInteger(value)))
	}
}

// setQueue must follow setSystemAttribute. A standard queue may have groups too, which promise no order.
func (m *Message) setQueue(arn string) {
	if m.queueARN = arn; !strings.HasSuffix(arn, ".fifo") {
		m.Group = ""
	}
}

func (m *Message) setMessageAttribute(name string) {
	m.AcceptOld = m.AcceptOld || name == AcceptOldAttribute
	m.Redriven = m.Redriven || name == RedrivenAttribute || name == ReasonAttribute
}
