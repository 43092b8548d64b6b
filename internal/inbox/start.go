package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

const (
	// startMargin is how long before the start time a predecessor can have been emitted and still be in transit, or
	// have been emitted later by a writer with a slow clock.
	startMargin = 15 * time.Minute
	// An event is held for such a predecessor for startDelay, or for as many deliveries as take that long.
	startDelay        = time.Minute
	startReceiveCount = 10
)

// recordStartTimes stores the current time as the start time of each FirstSeen subscription that has none.
func (e *Engine) recordStartTimes(ctx context.Context) (subscription.StartReply, error) {
	reply := subscription.StartReply{StartTimes: map[string]time.Time{}}
	for _, declared := range e.Consumer.Subscriptions {
		if !declared.FirstSeen {
			continue
		}
		startTime, err := e.loadStartTime(ctx, declared)
		if err != nil {
			return reply, fmt.Errorf("store: source %q: %w", declared.Source, err)
		}
		reply.StartTimes[declared.FormatStartKey()] = startTime
	}
	// Ids and start times have millisecond precision. An id that is created after the reply must compare as later.
	time.Sleep(time.Millisecond)
	return reply, nil
}

// loadStartTime returns the subscription's start time. If none is stored, it stores the current time: a
// delivery shows that the rule exists by now.
func (e *Engine) loadStartTime(ctx context.Context, declared subscription.Subscription) (time.Time, error) {
	if cached, ok := e.startTimes.Load(declared.Source); ok {
		return cached.(time.Time), nil
	}
	id := table.CursorID{Consumer: e.Consumer.Name, Source: declared.Source, Subject: declared.SubjectPrefix}
	startTime, err := e.Table.InitStartTime(ctx, id, e.Clock.Now())
	if err != nil {
		return time.Time{}, fmt.Errorf("record the subscription's start time: %w", err)
	}
	e.startTimes.Store(declared.Source, startTime)
	return startTime, nil
}

// startCursor puts a new subject's cursor just before the batch's first event, unless its predecessor may still arrive.
// The cursor is stored before any handler runs, so that a first event which fails cannot be overtaken.
func (p *orderedProcessor) startCursor() error {
	if p.hasCursor || !p.subscription.FirstSeen || len(p.pending) == 0 {
		return nil
	}
	ctx, first, declared := p.commitCtx, p.pending[0], p.subscription.Subscription
	now := p.Clock.Now()
	emitTime := clock.ParseUUIDTime(first.ID)
	startTime, err := p.loadStartTime(ctx, declared)
	if err != nil {
		return err
	}
	previousTime := clock.ParseUUIDTime(first.PreviousID)
	if previousTime.After(startTime) || first.Sequence == 1 && emitTime.After(startTime) {
		return nil
	}
	// Ids need not rise with sequences, so an earlier event may already wait for its own predecessor.
	held, isHeld, err := table.GetFirstValue(p.Table.QueryHeld(ctx, p.id))
	if err != nil {
		return fmt.Errorf("read the held events: %w", err)
	}
	if isHeld && held.Sequence < first.Sequence {
		return nil
	}
	// An event that is not after the start time comes from a backlog or a replay, which may contain its predecessor too.
	mayArrive := previousTime.IsZero() || startTime.Sub(previousTime) < startMargin || !emitTime.After(startTime)
	delayElapsed := isHeld && held.Sequence == first.Sequence && (now.Sub(held.Since) >= startDelay || first.message.ReceiveCount >= startReceiveCount)
	if p.log != nil { // a log holds no event, and dead-letters the record at maxLogGapWait
		delayElapsed = now.Sub(first.message.SentAt).Abs() >= maxLogGapWait/2
	}
	if first.Sequence > 1 && mayArrive && !delayElapsed {
		return nil
	}
	cursor, err := p.Table.StartCursor(ctx, p.id, first.Sequence-1)
	if err != nil {
		return fmt.Errorf("start the cursor: %w", err)
	}
	p.cursor, p.hasCursor = table.Cursor{Position: cursor}, true
	return nil
}

// findAwaitedSequence returns the sequence that the pending jobs need next.
func (p *orderedProcessor) findAwaitedSequence() (uint64, error) {
	if p.hasCursor || !p.subscription.FirstSeen {
		return p.cursor.Sequence + 1, nil
	}
	lowest, _, err := table.GetFirstValue(p.Table.QueryHeld(p.cleanupCtx, p.id))
	return max(lowest.Sequence, 2) - 1, err
}
