package health

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// Counting reads the items, because only they store their age. It reads the first page of every shard, and further
// pages while the totals of all shards are within these limits.
const (
	pageSize       = 16
	maxCountEvents = 1000
	maxCountBytes  = 16 << 20
	maxCountTime   = 2 * time.Second
)

// readBudget tracks the reads of all shards.
type readBudget struct {
	itemCount, byteCount atomic.Int64
	deadline             time.Time
}

func newReadBudget() *readBudget { return &readBudget{deadline: time.Now().Add(maxCountTime)} }

func (b *readBudget) recordItem(byteCount int) {
	b.itemCount.Add(1)
	b.byteCount.Add(int64(byteCount))
}

func (b *readBudget) isExhausted() bool {
	return b.itemCount.Load() >= maxCountEvents || b.byteCount.Load() >= maxCountBytes || time.Now().After(b.deadline)
}

// readShards calls readPage, which must record its items, for every shard's first page, and then for further pages
// until the budget is exhausted. Calls for different shards are concurrent.
func (b *readBudget) readShards(
	ctx context.Context, readPage func(ctx context.Context, shard int, request table.PageRequest) (nextSort string, err error),
) (isTruncated bool, err error) {
	var nextSorts [table.ShardCount]string
	err = table.ForEachShard(ctx, func(ctx context.Context, shard int) (err error) {
		nextSorts[shard], err = readPage(ctx, shard, table.PageRequest{Limit: pageSize})
		return err
	})
	if err != nil {
		return false, err
	}
	b.deadline = time.Now().Add(maxCountTime)
	err = table.ForEachShard(ctx, func(ctx context.Context, shard int) (err error) {
		for err == nil && nextSorts[shard] != "" && !b.isExhausted() {
			nextSorts[shard], err = readPage(ctx, shard, table.PageRequest{AfterSort: nextSorts[shard], Limit: 2 * pageSize})
		}
		return err
	})
	return nextSorts != [table.ShardCount]string{}, err
}

// EventCount counts the events in one state.
type EventCount struct {
	Count   int       `json:"count"`
	AtLeast bool      `json:"atLeast"`         // the count stopped early, so there may be more, and older ones
	Oldest  time.Time `json:"oldest,omitzero"` // when the oldest entered the state

	recentCount int // of Count, those that entered the state within rateWindow
}

// String returns "12" or "at least 1,024".
func (c EventCount) String() string { return c.getQualifier() + humanize.Comma(int64(c.Count)) }

// formatWithNoun returns "1 event" or "at least 1,024 events".
func (c EventCount) formatWithNoun(noun string) string {
	return c.getQualifier() + display.FormatCount(c.Count, noun)
}

func (c EventCount) getQualifier() string {
	if c.AtLeast {
		return "at least "
	}
	return ""
}

// CountEvents counts the events in state, in a bounded time.
func CountEvents(ctx context.Context, t *table.Table, state table.State) (total EventCount, err error) {
	budget := newReadBudget()
	var mutex sync.Mutex
	isTruncated, err := budget.readShards(ctx, func(ctx context.Context, shard int, request table.PageRequest) (string, error) {
		page, nextSort, err := t.QueryEventPage(ctx, state, shard, request.AfterSort, int32(request.Limit))
		mutex.Lock()
		defer mutex.Unlock()
		for _, e := range page {
			total.Count, total.Oldest = total.Count+1, table.GetEarlierTime(total.Oldest, e.Since)
			if budget.recordItem(len(e.CloudEvent)); time.Since(e.Since) < rateWindow {
				total.recentCount++
			}
		}
		return nextSort, err
	})
	total.AtLeast = isTruncated
	return total, err
}
