package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/dynabox/dynabox/internal/awsclient"
	"github.com/dynabox/dynabox/internal/clock"
)

const (
	longPollTime = 20 * time.Second
	// batchingWindow is how long the further receives of a batch above [maxSQSBatch] wait for messages.
	batchingWindow = time.Second
	// outageLogInterval is the number of failed attempts for each log line, which is about one a minute.
	outageLogInterval = 60
)

// Poller receives batches from one queue, in place of an event source mapping. It is safe for concurrent use.
type Poller struct {
	sqs               *SQS
	queue             *queue
	clock             *clock.Clock
	visibilityTimeout time.Duration
	stopPolling       func(cause error)
}

// NewPoller reads the queue's settings, and retries through an outage until ctx ends. Received messages get
// visibilityTimeout, which is extended until they have a result. The poller calls stopPolling if the queue is
// deleted or a call to it is denied.
func (s *SQS) NewPoller(ctx context.Context, c *clock.Clock, queueURL string, visibilityTimeout time.Duration, stopPolling func(cause error)) (*Poller, error) {
	q := &queue{client: s.getClient(), url: queueURL, expiresAt: time.Now().Add(queueSettingsTTL)}
	p := &Poller{sqs: s, queue: q, clock: c, visibilityTimeout: visibilityTimeout, stopPolling: stopPolling}
	err := awsclient.Retry(ctx, c, func(attempt int) (bool, error) {
		err := q.loadSettings(ctx)
		_, isOutOfRetries := errors.AsType[ratelimit.QuotaExceededError](err)
		if err == nil || !isOutOfRetries && !awsclient.IsTransient(err) {
			return false, err
		}
		p.logOutage(ctx, attempt, err)
		return true, err
	})
	if err != nil {
		return nil, err
	}
	s.loading <- struct{}{}
	defer func() { <-s.loading }()
	s.queues[q.arn] = q
	return p, nil
}

// IsFIFO reports whether the queue is a FIFO queue.
func (p *Poller) IsFIFO() bool { return strings.HasSuffix(p.queue.arn, ".fifo") }

// ReceiveBatch waits for 1 to maxCount messages, through any outage. It returns nil if ctx ends first, or after it has
// called stopPolling. The caller must call the batch's ReportResults.
func (p *Poller) ReceiveBatch(ctx context.Context, maxCount int) *PolledBatch {
	var messages []Message
	for len(messages) == 0 {
		err := awsclient.Retry(ctx, p.clock, func(attempt int) (retry bool, err error) {
			messages, err = p.receiveMessages(ctx, maxCount, longPollTime)
			if retry = err != nil && !p.stopIfFatal(err); retry {
				p.logOutage(ctx, attempt, err)
			}
			return retry, err
		})
		if err != nil {
			return nil
		}
	}
	if len(messages) == maxSQSBatch { // the queue probably has a backlog
		parts := make([][]Message, (maxCount-1)/maxSQSBatch)
		var calls sync.WaitGroup
		for i := range parts {
			// An error only makes the batch smaller, and the next long poll reports it.
			calls.Go(func() {
				parts[i], _ = p.receiveMessages(ctx, maxCount-(i+1)*maxSQSBatch, batchingWindow)
			})
		}
		calls.Wait()
		messages = append(messages, slices.Concat(parts...)...)
	}
	return p.startBatch(context.WithoutCancel(ctx), messages)
}

// receiveMessages returns at most [maxSQSBatch] messages, even if maxCount is higher.
func (p *Poller) receiveMessages(ctx context.Context, maxCount int, waitTime time.Duration) ([]Message, error) {
	ctx, cancel := context.WithTimeout(ctx, waitTime+sqsCallTimeout)
	defer cancel()
	out, err := p.queue.client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: &p.queue.url, MaxNumberOfMessages: int32(min(maxCount, maxSQSBatch)),
		WaitTimeSeconds: roundUpToSeconds(waitTime), VisibilityTimeout: roundUpToSeconds(p.visibilityTimeout),
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		MessageAttributeNames:       []string{AcceptOldAttribute, ReasonAttribute, RedrivenAttribute},
	})
	if err != nil {
		return nil, err
	}
	messages := make([]Message, len(out.Messages))
	for i, received := range out.Messages {
		messages[i] = Message{Body: aws.ToString(received.Body), QueueID: aws.ToString(received.MessageId), receiptHandle: aws.ToString(received.ReceiptHandle)}
		for name, value := range received.Attributes {
			messages[i].setSystemAttribute(name, value)
		}
		for name := range received.MessageAttributes {
			messages[i].setMessageAttribute(name)
		}
		messages[i].setQueue(p.queue.arn)
	}
	return messages, nil
}

// stopIfFatal stops polling if err needs an operator, and reports whether it does.
func (p *Poller) stopIfFatal(err error) bool {
	_, isMissing := errors.AsType[*types.QueueDoesNotExist](err)
	_, isKeyDenied := errors.AsType[*types.KmsAccessDenied](err)
	isFatal := isMissing || isKeyDenied || awsclient.IsNonRetryable(err)
	if isFatal {
		p.stopPolling(err)
	}
	return isFatal
}

func (p *Poller) logOutage(ctx context.Context, attempt int, err error) {
	if attempt%outageLogInterval == 1 && ctx.Err() == nil {
		p.logWarning(ctx, "queue unavailable; retrying", fmt.Errorf("attempt %d: %w", attempt, err))
	}
}

func (p *Poller) logWarning(ctx context.Context, text string, err error) {
	p.sqs.logger.LogAttrs(ctx, slog.LevelWarn, text, slog.String("queue", p.queue.url), slog.Any("error", err))
}
