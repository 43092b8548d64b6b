package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/dynabox/dynabox/internal/admin/queue"
	"github.com/dynabox/dynabox/internal/awsclient"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

const (
	maxActiveSubjects = 500
	// maxConcurrentWindows bounds the senders, each of which reads and sends one batch at a time.
	maxConcurrentWindows = 64
	minPollInterval      = 50 * time.Millisecond
	maxPollInterval      = 5 * time.Second
	// latestWindowSize is the number of a subject's events that one round reads for a latest consumer, which never holds events.
	latestWindowSize = 1000
)

// RebuildResult is what Apply did, even if it failed.
type RebuildResult struct {
	SentCount int `json:"sent"`
	// IsCaughtUp is set if each cursor has reached the event that was its subject's last when Apply listed the subject.
	IsCaughtUp bool             `json:"caughtUp"`
	Lagging    []LaggingSubject `json:"lagging,omitempty"`
}

// subjectProgress is the state of one subject during a rebuild.
type subjectProgress struct {
	name         string
	counter      table.Counter
	lastSequence uint64 // later events reach the consumer through the relay
	cursor       uint64
	readSequence uint64 // the last that was read, and sent if the consumer subscribes to it
	sentSequence uint64

	isNextMissing bool // the event after readSequence was not found since the last poll

	progressAt, nextPollAt time.Time
}

func (s *subjectProgress) isCaughtUp() bool {
	return s.cursor >= s.lastSequence || s.readSequence >= s.lastSequence && s.cursor >= s.sentSequence
}

// rebuilder runs the rebuild of one subscription in rounds. A round reads the cursors that are due, and sends the next
// window of events of each subject whose previous window has been applied.
type rebuilder struct {
	*RebuildPlan
	subscription subscription.Subscription
	limiter      *rate.Limiter
	onProgress   ProgressFunc

	listings    []shardListing // of the shards that have unlisted subjects
	listedNames []string       // the subjects that are listed and not yet active
	active      []*subjectProgress
	lagging     []LaggingSubject
	errorCount  int
	sentCount   atomic.Int64
}

// Apply sends the events and waits for the cursors. It stores nothing: the cursors are the progress.
func (p *RebuildPlan) Apply(ctx context.Context, onProgress ProgressFunc) (result RebuildResult, err error) {
	limiter := rate.NewLimiter(rate.Limit(p.options.RatePerSecond), min(p.options.RatePerSecond, queue.MaxBatchSize))
	for _, s := range p.sources {
		r := &rebuilder{RebuildPlan: p, subscription: s, limiter: limiter, onProgress: onProgress}
		for shard := range table.ShardCount {
			r.listings = append(r.listings, shardListing{shard: shard})
		}
		err := r.runRounds(ctx)
		result.SentCount, result.Lagging = result.SentCount+int(r.sentCount.Load()), append(result.Lagging, r.lagging...)
		if err != nil {
			return result, cmp.Or(ctx.Err(), err)
		}
	}
	for _, lagging := range p.unavailable { // a live event may have been in transit during planning
		cursor, err := p.consumer.inbox.GetCursor(ctx, table.CursorID{Consumer: p.consumer.Name, Source: lagging.Source, Subject: lagging.Subject})
		if err != nil {
			return result, err
		}
		if lagging.Cursor = cursor.Sequence; lagging.Cursor < lagging.LastSequence {
			result.Lagging = append(result.Lagging, lagging)
		}
	}
	slices.SortFunc(result.Lagging, func(a, b LaggingSubject) int {
		return cmp.Or(strings.Compare(a.Source, b.Source), strings.Compare(a.Subject, b.Subject))
	})
	// A full list may have omitted subjects.
	result.IsCaughtUp = len(p.unavailable) < maxLaggingSubjects && !slices.ContainsFunc(result.Lagging, func(l LaggingSubject) bool { return l.Cause != LagErased })
	return result, nil
}

func (r *rebuilder) runRounds(ctx context.Context) error {
	for r.hasUnstartedSubjects() || len(r.active) > 0 {
		start := time.Now()
		err := awsclient.Retry(ctx, new(clock.Clock), func(attempt int) (bool, error) {
			err := r.runRound(ctx)
			if err != nil {
				if r.errorCount++; attempt == 1 {
					start = time.Now()
				}
				for _, subject := range r.active {
					subject.progressAt = time.Now() // the outage may have stopped the consumer too
				}
			}
			return err != nil && !awsclient.IsAccessDenied(err) && time.Since(start) < r.options.StallTimeout, err
		})
		if err != nil {
			return err
		}
		if len(r.lagging) >= maxLaggingSubjects {
			return fmt.Errorf("the rebuild stopped, because consumer %s has not applied the events of %d subjects", r.consumer.Name, len(r.lagging))
		}
		if err := awsclient.Sleep(ctx, minPollInterval-time.Since(start)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuilder) runRound(ctx context.Context) error {
	if err := r.pollCursors(ctx); err != nil {
		return err
	}
	// The listing is limited in time, so that the consumer has work while it continues.
	for start := time.Now(); r.hasUnstartedSubjects() && len(r.active) <= maxActiveSubjects-subjectPageSize && time.Since(start) < minPollInterval; {
		if err := r.activateSubjects(ctx); err != nil {
			return err
		}
	}
	ready := slices.DeleteFunc(slices.Clone(r.active), func(s *subjectProgress) bool {
		return s.readSequence >= s.lastSequence || r.subscription.Kind == subscription.InOrder && s.cursor < s.sentSequence ||
			s.isNextMissing
	})
	var group errgroup.Group
	group.SetLimit(maxConcurrentWindows)
	for _, subjects := range r.groupIntoBatches(ready) {
		group.Go(func() error { return r.sendWindows(ctx, subjects) })
	}
	return group.Wait()
}

// getWindow returns the first and last sequence of the subject's next events to send.
func (r *rebuilder) getWindow(s *subjectProgress) (first, last uint64) {
	size, after := uint64(r.options.MaxLead), max(s.readSequence, s.cursor)
	if r.subscription.Kind == subscription.Latest {
		size = latestWindowSize
	}
	return after + 1, min(after+size, s.lastSequence)
}

// groupIntoBatches groups the subjects whose windows fit one SendMessageBatch request. A larger window is a group.
func (r *rebuilder) groupIntoBatches(subjects []*subjectProgress) (groups [][]*subjectProgress) {
	var eventCount uint64
	for _, s := range subjects {
		first, last := r.getWindow(s)
		if eventCount += last + 1 - first; len(groups) == 0 || eventCount > queue.MaxBatchSize {
			groups, eventCount = append(groups, nil), last+1-first
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// pollCursors removes the subjects that have caught up, been erased or stalled.
func (r *rebuilder) pollCursors(ctx context.Context) error {
	now := time.Now()
	due := slices.DeleteFunc(slices.Clone(r.active), func(s *subjectProgress) bool { return s.nextPollAt.After(now) })
	cursors, err := r.consumer.inbox.ReadCursors(ctx, r.consumer.Name, r.subscription.Source, listSubjectNames(due))
	if err != nil {
		return err
	}
	var idle []*subjectProgress
	for index, subject := range due {
		if subject.isNextMissing = false; cursors[index].Sequence > subject.cursor {
			subject.cursor, subject.progressAt = cursors[index].Sequence, now
		}
		// The interval grows with the wait, so a long queue costs few reads.
		idleDuration := now.Sub(subject.progressAt)
		if subject.nextPollAt = now.Add(min(idleDuration/4, maxPollInterval)); idleDuration >= min(maxPollInterval, r.options.StallTimeout) {
			idle = append(idle, subject)
		}
	}
	counters, err := r.outbox.ReadCounters(ctx, r.subscription.Source, listSubjectNames(idle))
	if err != nil {
		return err
	}
	for index, subject := range idle {
		subject.counter = counters[index]
	}
	r.active = slices.DeleteFunc(r.active, func(s *subjectProgress) bool {
		if s.isCaughtUp() || s.counter.IsErased {
			return true
		}
		if now.Sub(s.progressAt) < r.options.StallTimeout || !slices.Contains(idle, s) {
			return false
		}
		cause := LagStalled
		if s.cursor >= s.sentSequence {
			cause = LagMissing
		}
		r.lagging = append(r.lagging, LaggingSubject{r.subscription.Source, s.name, s.cursor, s.lastSequence, cause})
		return true
	})
	return nil
}

func listSubjectNames(subjects []*subjectProgress) []string {
	return mapSlice(subjects, func(s *subjectProgress) string { return s.name })
}

// sendWindows sends the next events of each subject, up to the first that is missing. It records nothing after an
// error, so the next round sends them again.
func (r *rebuilder) sendWindows(ctx context.Context, subjects []*subjectProgress) error {
	var batch []queue.Message
	var batchBytes int
	flushBatch := func() error {
		if len(batch) == 0 {
			return nil
		}
		if err := r.limiter.WaitN(ctx, len(batch)); err != nil {
			return err
		}
		// A batch in flight is completed, so that it is counted.
		if err := r.queue.SendBatch(context.WithoutCancel(ctx), batch); err != nil {
			return err
		}
		r.sentCount.Add(int64(len(batch)))
		r.onProgress.addCount(len(batch))
		batch, batchBytes = nil, 0
		return nil
	}
	updated := mapSlice(subjects, func(s *subjectProgress) subjectProgress { return *s })
	for index := range updated {
		s := &updated[index]
		first, last := r.getWindow(s)
		s.readSequence = first - 1
		// Each error starts a new FIFO group: after a partial failure, a resent event would be queued behind its held successor.
		orderingKey := fmt.Sprint(r.errorCount, " ", s.name)
		for e, err := range r.outbox.QueryRetainedRange(ctx, table.SubjectID{Source: r.subscription.Source, Subject: s.name}, s.readSequence, last) {
			if err != nil {
				return err
			}
			if e.Sequence != s.readSequence+1 || e.Unreadable != nil {
				break
			}
			if s.readSequence++; !isSubscribed(r.consumer.Consumer, &e) {
				continue
			}
			// A window that is sent in one batch usually reaches one worker in order, so none of its events is held.
			splitsWindow := e.Sequence == first && len(batch)+int(last-first) >= r.limiter.Burst()
			if splitsWindow || len(batch) == r.limiter.Burst() || batchBytes+len(e.CloudEvent) > queue.MaxBatchBytes {
				if err := flushBatch(); err != nil {
					return err
				}
			}
			batch, batchBytes = append(batch, queue.Message{Body: e.CloudEvent, OrderingKey: orderingKey}), batchBytes+len(e.CloudEvent)
			s.sentSequence = e.Sequence
		}
	}
	if err := flushBatch(); err != nil {
		return err
	}
	for index, s := range subjects {
		next := updated[index]
		if s.isNextMissing = next.readSequence == max(s.readSequence, s.cursor); !s.isNextMissing {
			s.readSequence, s.sentSequence, s.progressAt = next.readSequence, next.sentSequence, time.Now()
			s.nextPollAt = s.progressAt
		}
	}
	return nil
}
