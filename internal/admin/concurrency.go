package admin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const maxConcurrentReads = 16

// flatMapConcurrently calls load for all keys at once, and concatenates the results in the order of keys.
func flatMapConcurrently[Key, Value any](ctx context.Context, keys []Key, load func(context.Context, Key) ([]Value, error)) ([]Value, error) {
	results := make([][]Value, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	for index, key := range keys {
		group.Go(func() (err error) {
			results[index], err = load(ctx, key)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(results...), err
}

// RepeatUntilCanceled calls run, pausing for interval between calls, until it fails or ctx ends. Cancellation is not an error.
func RepeatUntilCanceled(ctx context.Context, interval time.Duration, run func() error) error {
	for {
		if err := run(); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

func serializeCalls(visit func(Event) error) func(Event) error {
	var mutex sync.Mutex
	return func(event Event) error {
		mutex.Lock()
		defer mutex.Unlock()
		return visit(event)
	}
}
