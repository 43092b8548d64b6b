package localdeploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/store"
)

const consumerTimeout = 30 * time.Second

// ConsumerOptions configure a consumer. The zero value is ready to use.
type ConsumerOptions struct {
	// Source is the source of the events that the consumer emits. If it is empty, the consumer cannot emit.
	Source string
	// BatchSize defaults to that of [subscription.Consumer.GetBatchSettings].
	BatchSize int
	// IsReady, if set, reports whether the function can be invoked. While it is false, messages stay in the queue.
	IsReady func() bool
	// SimulateCrash runs AddConsumer's handlers twice for each batch, as if the function had crashed before its commit.
	// It also delivers each batch of a captured table twice.
	SimulateCrash bool
}

// Consumer is a deployed consumer.
type Consumer struct {
	Name, QueueURL, DeadLetterURL string

	deployment *Deployment
	isReady    func() bool
	route      route // guarded by deployment.mu

	reasons   reasonRecorder
	function  mapping.Function
	batchSize int // 0 for the default
	queue     atomic.Pointer[mapping.Queue]

	mu           sync.Mutex // held during PollOnce
	wasInvoked   bool
	streamsByARN map[string]*capturedStream
}

// AddConsumer subscribes a queue to the destination, and maps it to the consumer's handler. If the destination is
// a queue, that is the consumer's queue, and there can be no second consumer.
func (d *Deployment) AddConsumer(ctx context.Context, consumer store.Consumer, options ConsumerOptions) (*Consumer, error) {
	declared := subscription.GetDeclaration(consumer)
	return d.addConsumer(ctx, declared, options, func(c *Consumer) (mapping.Function, error) {
		config := d.newStoreConfig(options.Source)
		config.DeadLetterQueue = c.DeadLetterURL
		config.Logger = slog.New(slog.NewMultiHandler(d.log.Handler(), slog.NewJSONHandler(&c.reasons, nil)))
		handlers, err := d.openStore(d.NewConfigWithAccessKey(consumerKey), config)
		if err != nil {
			return nil, err
		}
		handler := handlers.Handler(consumer)
		if err := recordStartTimes(ctx, declared, handler); err != nil {
			return nil, err
		}
		if options.SimulateCrash && c.IsCapture() {
			return d.withSimulatedCrash(consumer, options.Source, withDuplicateBatches(handler))
		}
		if options.SimulateCrash {
			return d.withSimulatedCrash(consumer, options.Source, handler)
		}
		return handler, nil
	})
}

// AddFunction is AddConsumer for a function that has its own Store, such as one in another process. The caller must
// send it [subscription.StartPayload].
func (d *Deployment) AddFunction(ctx context.Context, declared subscription.Consumer, function mapping.Function, options ConsumerOptions) (*Consumer, error) {
	return d.addConsumer(ctx, declared, options, func(*Consumer) (mapping.Function, error) { return function, nil })
}

func (d *Deployment) addConsumer(ctx context.Context, declared subscription.Consumer, options ConsumerOptions, newFunction func(*Consumer) (mapping.Function, error)) (*Consumer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.consumers, func(c *Consumer) bool { return c.Name == declared.Name }) {
		return nil, fmt.Errorf("there is already a consumer named %q", declared.Name)
	}
	c := &Consumer{Name: declared.Name, deployment: d, isReady: options.IsReady, batchSize: options.BatchSize}
	c.reasons.byMessage = map[string]string{}
	if len(declared.CapturedTables) > 0 {
		function, err := newFunction(c)
		if err != nil {
			return nil, err
		}
		c.function = d.trackInvocations(function)
		if err := c.mapCapturedStreams(ctx, declared.CapturedTables); err != nil {
			return nil, fmt.Errorf("add consumer %s: %w", declared.Name, err)
		}
		d.consumers = append(d.consumers, c)
		return c, nil
	}
	if d.isDestinationQueue() && slices.ContainsFunc(d.consumers, func(other *Consumer) bool { return !other.IsCapture() }) {
		return nil, errors.New("a queue has one consumer; use a bus or a topic for more")
	}
	if err := c.createQueues(ctx, declared); err != nil {
		return nil, fmt.Errorf("add consumer %s: %w", declared.Name, err)
	}
	function, err := newFunction(c)
	if err != nil {
		return nil, err
	}
	handler := d.trackInvocations(function)
	c.function = mapping.FunctionFunc(func(ctx context.Context, payload []byte) ([]byte, error) {
		c.wasInvoked = true
		reply, err := handler(ctx, payload)
		if err != nil {
			err = errors.Join(err, c.releaseBatch(context.WithoutCancel(ctx), payload))
		}
		return reply, err
	})
	c.createMapping(declared)
	d.consumers = append(d.consumers, c)
	return c, nil
}

// createMapping creates or replaces the event source mapping.
func (c *Consumer) createMapping(declared subscription.Consumer) {
	batchSize := declared.GetBatchSettings(c.deployment.selectQueueKind(declared) == destination.FIFOQueue).Size
	c.queue.Store(mapping.NewQueue(c.deployment.NewConfig(), c.QueueURL, c.function,
		mapping.QueueOptions{BatchSize: cmp.Or(c.batchSize, batchSize), ReportBatchItemFailures: true, Timeout: consumerTimeout}))
}

// recordStartTimes sends the function the payload that a deployment sends once the rules exist.
func recordStartTimes(ctx context.Context, declared subscription.Consumer, function mapping.Function) error {
	if len(declared.ListStartKeys()) == 0 {
		return nil
	}
	if _, err := function.Invoke(ctx, []byte(subscription.StartPayload)); err != nil {
		return fmt.Errorf("start consumer %s: %w", declared.Name, err)
	}
	return nil
}

// PollOnce delivers at most one batch. It returns 1 if it invoked the function, regardless of the result, and otherwise 0.
// For captured tables it delivers one batch of each, and returns the sum.
func (c *Consumer) PollOnce(ctx context.Context) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isReady != nil && !c.isReady() {
		return 0, nil
	}
	if c.IsCapture() {
		return c.pollStreams(ctx)
	}
	c.wasInvoked = false
	_, err := c.queue.Load().PollOnce(ctx)
	if !c.wasInvoked {
		return 0, err
	}
	return 1, err
}
