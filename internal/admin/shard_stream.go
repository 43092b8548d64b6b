package admin

import (
	"context"
	"errors"
	"iter"

	"github.com/dynabox/dynabox/internal/table"
)

// A shard's first page is small, because a listing prefetches that of several shards before its first row.
// maxShardPageSize limits the decoded size of a page of small items. DynamoDB limits a page of large items to 1 MB.
const firstShardPageSize, maxShardPageSize = 24, 250

// errSkipRemainingPages ends forEachPage or a listing without an error.
var errSkipRemainingPages = errors.New("skip the remaining pages")

// forEachPage calls readPage with a growing limit, until it returns no nextSort.
func forEachPage(readPage func(table.PageRequest) (nextSort string, err error)) (err error) {
	for request := (table.PageRequest{Limit: firstShardPageSize}); ; request.Limit = min(2*request.Limit, maxShardPageSize) {
		if request.AfterSort, err = readPage(request); errors.Is(err, errSkipRemainingPages) {
			return nil
		} else if err != nil || request.AfterSort == "" {
			return err
		}
	}
}

// withGrowingPages returns a copy of t, for one query, that has the page sizes of forEachPage.
func withGrowingPages(t *table.Table) *table.Table {
	return t.WithPageLimits(firstShardPageSize, maxShardPageSize)
}

// streamShards yields the values of the pages that readShard passes to sendPage, in shard order. It holds one page
// for each shard that it is reading. An error is the last value.
func streamShards[T any](ctx context.Context, readShard func(ctx context.Context, shard int, sendPage func([]T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var pages [table.ShardCount]chan []T
		for shard := range pages {
			pages[shard] = make(chan []T)
		}
		result := make(chan error, 1)
		go func() {
			result <- table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
				defer close(pages[shard])
				return readShard(ctx, shard, func(page []T) error {
					select {
					case pages[shard] <- page:
						return nil
					case <-ctx.Done():
						return ctx.Err()
					}
				})
			})
		}()
		for _, shardPages := range pages {
			for page := range shardPages {
				for _, value := range page {
					if !yield(value, nil) {
						return
					}
				}
			}
		}
		if err := <-result; err != nil {
			var none T
			yield(none, err)
		}
	}
}
