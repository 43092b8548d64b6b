package admin

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// failureBatchSize is the number of listed failure records whose inbox records are read together.
const failureBatchSize = 1000

// The states of an event that has no final inbox record.
const (
	Queued       table.Outcome = "queued"  // published, and no delivery is recorded
	Waiting      table.Outcome = "waiting" // held or deferred, with no failed attempt
	Retrying     table.Outcome = "retrying"
	DeadLettered table.Outcome = "dead-lettered"
	Resolved     table.Outcome = "resolved" // the failure record is stale: the event was applied or skipped
)

// Failure is a consumer's record of an event that it has not applied.
type Failure struct {
	// ID is "sha256:" and the hash of the message if the message has no usable id.
	ID        string `json:"id"`
	Source    string `json:"source,omitempty"`
	Type      string `json:"type,omitempty"`
	Subject   string `json:"subject,omitempty"`
	Sequence  uint64 `json:"sequence,omitzero"`
	IsForeign bool   `json:"foreign,omitzero"`

	State          table.Outcome `json:"state"`
	Attempts       int           `json:"attempts"`
	LastError      string        `json:"lastError,omitempty"`
	FirstFailedAt  time.Time     `json:"firstFailedAt,omitzero"`
	NextAttemptAt  time.Time     `json:"nextAttemptAt,omitzero"`
	DeadLetteredAt time.Time     `json:"deadLetteredAt,omitzero"`
}

func convertFailure(e table.FailureEntry) Failure {
	state := Waiting
	if e.IsDeadLetter() {
		state = DeadLettered
	} else if e.Attempts > 0 {
		state = Retrying
	}
	return Failure{
		ID: e.EventID, Source: e.Source, Type: e.Type, Subject: e.Subject, Sequence: e.Sequence, IsForeign: e.ForeignType != "",
		State: state, Attempts: e.Attempts, LastError: e.Error,
		FirstFailedAt: e.FirstFailedAt, NextAttemptAt: e.NextAttemptAt, DeadLetteredAt: e.DeadLetteredAt,
	}
}

// String returns the state, the attempts, the next attempt and the last error.
func (f Failure) String() string {
	text := string(f.State)
	if !f.DeadLetteredAt.IsZero() {
		text += " at " + display.FormatTime(f.DeadLetteredAt)
	}
	if f.Attempts > 0 {
		text += " after " + display.FormatCount(f.Attempts, "attempt")
	}
	if !f.NextAttemptAt.IsZero() {
		text += ", next attempt at " + display.FormatTime(f.NextAttemptAt)
	}
	if f.LastError != "" {
		text += " (" + f.LastError + ")"
	}
	return text
}

// FailureQuery selects a consumer's failure records.
type FailureQuery struct {
	Consumer        string
	IDs             []string // matched in either letter case; empty selects all
	DeadLettersOnly bool
}

// ListFailures yields failure records from the table, in no useful order. It receives no message. An error is the last value.
func (d *Deployment) ListFailures(ctx context.Context, query FailureQuery) iter.Seq2[Failure, error] {
	return func(yield func(Failure, error) bool) {
		c, err := d.openConsumer(ctx, query.Consumer)
		if err == nil {
			err = c.forEachFailureBatch(ctx, query.IDs, func(entries []table.FailureEntry) error {
				failures, err := c.convertFailures(ctx, slices.DeleteFunc(entries, func(e table.FailureEntry) bool { return query.DeadLettersOnly && !e.IsDeadLetter() }))
				if err != nil {
					return err
				}
				for _, failure := range failures {
					if !yield(failure, nil) {
						return errSkipRemainingPages
					}
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, errSkipRemainingPages) {
			yield(Failure{}, err)
		}
	}
}

// forEachFailureBatch passes the failure records of ids, or all of them for none, to visit, serially and without their bodies.
func (c consumer) forEachFailureBatch(ctx context.Context, ids []string, visit func([]table.FailureEntry) error) error {
	if len(ids) > 0 {
		entries, err := c.queryFailures(ctx, "", ids...)
		if err != nil {
			return err
		}
		return visit(entries)
	}
	var batch []table.FailureEntry
	for shard := range table.ShardCount {
		for entry, err := range c.inbox.QueryFailuresAfter(ctx, c.Name, shard, "", int32(failureBatchSize-len(batch))) {
			entry.Body = ""
			if batch = append(batch, entry); err == nil && len(batch) == failureBatchSize {
				batch, err = nil, visit(batch)
			}
			if err != nil {
				return err
			}
		}
	}
	return visit(batch)
}

// convertFailures gives stale records the state Resolved.
func (c consumer) convertFailures(ctx context.Context, entries []table.FailureEntry) ([]Failure, error) {
	failures := mapSlice(entries, convertFailure)
	isResolved, err := c.inbox.FindResolvedFailures(ctx, entries)
	for index := range failures {
		if isResolved[index] {
			failures[index].State = Resolved
		}
	}
	return failures, err
}

// queryFailures returns each failure record of the ids once, without its body. An empty source matches every source.
func (c consumer) queryFailures(ctx context.Context, source string, ids ...string) (entries []table.FailureEntry, err error) {
	isSeen := map[table.InboxID]bool{}
	for chunk := range slices.Chunk(ids, maxConcurrentReads) {
		found, err := flatMapConcurrently(ctx, chunk, func(ctx context.Context, id string) ([]table.FailureEntry, error) {
			return c.inbox.QueryFailuresByID(ctx, c.Name, id)
		})
		if err != nil {
			return nil, err
		}
		for _, entry := range found {
			if !isSeen[entry.InboxID] && (source == "" || entry.Source == source) {
				entries, isSeen[entry.InboxID] = append(entries, entry), true
			}
		}
	}
	return entries, nil
}

// forEachFailure passes every failure record to visit, concurrently and without its body.
func (c consumer) forEachFailure(ctx context.Context, visit func(*table.FailureEntry) error) error {
	return table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
		for entry, err := range withGrowingPages(c.inbox).QueryFailures(ctx, c.Name, shard, "") {
			if entry.Body = ""; err == nil {
				err = visit(&entry)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// searchSubjectFailures returns the failure records of a subject's ordered events, by sequence. Their keys have no
// subject, so it reads all of the consumer's records.
func (c consumer) searchSubjectFailures(ctx context.Context, id table.CursorID, onProgress ProgressFunc) (found []table.FailureEntry, err error) {
	var mutex sync.Mutex
	err = c.forEachFailure(ctx, func(entry *table.FailureEntry) error {
		if onProgress.addCount(1); entry.Sequence > 0 && entry.GetCursorID() == id {
			mutex.Lock()
			defer mutex.Unlock()
			found = append(found, *entry)
		}
		return nil
	})
	slices.SortFunc(found, func(a, b table.FailureEntry) int {
		return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.EventID, b.EventID))
	})
	return found, err
}
