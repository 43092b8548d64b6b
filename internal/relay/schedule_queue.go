package relay

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/internal/transaction"
)

// The schedule queue only improves precision. After any failure here the pointer stays in the table for the sweeper.
const (
	maxQueueDelay    = 15 * time.Minute // SQS's limit
	maxSendBatchSize = 10               // SQS's limit
	maxSendCalls     = 16

	// After a send has delayed a stream batch by enqueueTimeout, the relay sends nothing for enqueueSuspension.
	enqueueTimeout    = time.Second
	enqueueSuspension = 30 * time.Second

	lookAheadPeriod   = 5 * time.Minute
	lookAheadPageSize = 1000 // per shard and sweep
)

// ScheduleQueue is the SQS queue that delays pointers until they are due. A message is a JSON array of pointers.
type ScheduleQueue struct {
	client         *sqs.Client
	url            string
	suspendedUntil atomic.Int64 // in Unix milliseconds
}

// NewScheduleQueue returns the standard queue at url, or nil if url is empty. It makes no call.
func NewScheduleQueue(cfg aws.Config, url string) *ScheduleQueue {
	if url == "" {
		return nil
	}
	return &ScheduleQueue{client: sqs.NewFromConfig(cfg), url: url}
}

// sendPointers sends the pointers that are due within maxQueueDelay of now.
func (q *ScheduleQueue) sendPointers(ctx context.Context, now time.Time, pointers []table.SchedulePointer) error {
	byDelaySeconds := map[int32][]table.SchedulePointer{}
	for _, p := range pointers {
		if delay := max(p.DueAt.Sub(now), 0); delay <= maxQueueDelay {
			seconds := int32((delay + time.Second - 1) / time.Second)
			byDelaySeconds[seconds] = append(byDelaySeconds[seconds], p)
		}
	}
	var entries []types.SendMessageBatchRequestEntry
	for _, seconds := range slices.Sorted(maps.Keys(byDelaySeconds)) {
		for chunk := range slices.Chunk(byDelaySeconds[seconds], maxFiringCount) {
			body, err := json.Marshal(chunk)
			if err != nil {
				return err
			}
			entries = append(entries, types.SendMessageBatchRequestEntry{Id: new(strconv.Itoa(len(entries))), MessageBody: new(string(body)), DelaySeconds: seconds})
		}
	}
	var group errgroup.Group
	group.SetLimit(maxSendCalls)
	for batch := range slices.Chunk(entries, maxSendBatchSize) {
		group.Go(func() error {
			out, err := q.client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: &q.url, Entries: batch})
			if err == nil && len(out.Failed) > 0 {
				return fmt.Errorf("SQS rejected %d messages: %s", len(out.Failed), aws.ToString(out.Failed[0].Code))
			}
			return err
		})
	}
	return group.Wait()
}

// enqueuePointers is the relay's sendPointers, which returns within enqueueTimeout.
func (r *Relay) enqueuePointers(ctx context.Context, pointers []table.SchedulePointer) {
	now := r.clock.Now()
	if len(pointers) == 0 || now.UnixMilli() < r.scheduleQueue.suspendedUntil.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, enqueueTimeout)
	defer cancel()
	err := r.scheduleQueue.sendPointers(ctx, now, pointers)
	if err != nil && ctx.Err() != nil {
		r.scheduleQueue.suspendedUntil.Store(now.Add(enqueueSuspension).UnixMilli())
	}
	r.logFastPathError(ctx, err)
}

func (r *Relay) logFastPathError(ctx context.Context, err error) {
	if err != nil {
		r.log.WarnContext(ctx, "the schedule queue's path failed; the sweeper fires the schedules", "error", err)
	}
}

// enqueueUpcoming sends one page per shard of the pointers that are due within lookAheadPeriod, and advances cursors.
// A pointer that is inserted behind a cursor is due within maxQueueDelay, so the relay sends it.
func (s *sweep) enqueueUpcoming(d deadlines, now time.Time, cursors *[table.ShardCount]string) {
	shards, errs := make([]int, table.ShardCount), make([]error, table.ShardCount)
	for shard := range shards {
		shards[shard] = shard
	}
	runRoundRobin(d, sweepWorkerCount, rotateShards(shards, now), func(shard int) bool {
		ctx, cancel := context.WithTimeout(d.startCtx, enqueueTimeout*2)
		defer cancel()
		afterSort := max(cursors[shard], table.FormatDueBound(now))
		page, _, err := s.readPointerPage(ctx, shard, afterSort, table.FormatDueBound(now.Add(lookAheadPeriod)), lookAheadPageSize)
		var pointers []table.SchedulePointer
		for _, p := range page {
			if !p.IsDamaged() && p.DueAt.Sub(clock.ParseUUIDTime(p.Version)) > maxQueueDelay {
				pointers = append(pointers, p.SchedulePointer)
			}
		}
		errs[shard] = cmp.Or(err, s.scheduleQueue.sendPointers(ctx, s.clock.Now(), pointers))
		if errs[shard] == nil && len(page) > 0 {
			cursors[shard] = page[len(page)-1].StoredKey.Sort
		}
		return false
	})
	s.logFastPathError(d.callCtx, cmp.Or(errs...))
}

// fireMessages fires the schedules of a batch from the schedule queue. Every message is then deleted.
func (r *Relay) fireMessages(d deadlines, bodies []string) {
	now := r.clock.Now()
	var due, early []table.SchedulePointer
	for _, body := range bodies {
		var pointers []table.SchedulePointer
		if json.Unmarshal([]byte(body), &pointers) != nil {
			r.logFastPathError(d.callCtx, errors.New("a message is not a JSON array of pointers"))
			continue
		}
		for _, p := range pointers {
			if p.DueAt.After(now) { // the sender's clock was ahead of this one
				early = append(early, p)
			} else {
				due = append(due, p)
			}
		}
	}
	var workers sync.WaitGroup
	workers.Go(func() { r.enqueuePointers(d.callCtx, early) })
	for chunk := range slices.Chunk(sortPointers(due), maxFiringCount) {
		workers.Go(func() {
			f := r.newFiring(d)
			f.fireDelivered(chunk)
			r.logFastPathError(d.callCtx, f.err)
		})
	}
	workers.Wait()
}

// sortPointers sorts by key, which is due order within a shard, and removes duplicates.
func sortPointers(pointers []table.SchedulePointer) (sorted []table.StoredPointer) {
	for _, p := range pointers {
		sorted = append(sorted, table.StoredPointer{SchedulePointer: p, StoredKey: p.GetPointerKey()})
	}
	slices.SortFunc(sorted, func(a, b table.StoredPointer) int {
		return cmp.Or(cmp.Compare(a.StoredKey.Partition, b.StoredKey.Partition), cmp.Compare(a.StoredKey.Sort, b.StoredKey.Sort))
	})
	return slices.CompactFunc(sorted, func(a, b table.StoredPointer) bool { return a.StoredKey == b.StoredKey })
}

// fireDelivered fires pointers that SQS delivered, in any order. An ordered schedule is therefore fired from the first
// page of its shard, after the earlier ones of its subject. If it is beyond that page, the sweeper fires it.
func (f *firing) fireDelivered(pointers []table.StoredPointer) {
	due, stale := f.readSchedules(pointers)
	subjects, lastSorts := map[subjectKey]bool{}, map[int]string{}
	due = slices.DeleteFunc(due, func(d transaction.DueSchedule) bool {
		if d.Schedule.Kind != table.Unordered {
			subjects[getSubjectKey(d.Pointer)], lastSorts[table.GetShard(d.Pointer.Subject)] = true, d.Pointer.GetPointerKey().Sort
		}
		return d.Schedule.Kind != table.Unordered
	})
	f.fireSchedules(due)

	var pages [table.ShardCount][]table.StoredPointer
	var reads errgroup.Group
	for shard, lastSort := range lastSorts {
		reads.Go(func() (err error) {
			pages[shard], _, err = f.readPointerPage(f.callCtx, shard, "", lastSort, pointerPageSize)
			return err
		})
	}
	f.logFastPathError(f.callCtx, reads.Wait())
	f.firePointers(slices.DeleteFunc(slices.Concat(pages[:]...), func(p table.StoredPointer) bool { return !subjects[getSubjectKey(p.SchedulePointer)] }))
	f.deleteStalePointers(stale)
}
