package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dynabox/dynabox/internal/table"
)

const (
	// A scan's page size grows from firstScanPageSize, so its first step costs the same on a table of any size.
	firstScanPageSize, maxScanPageSize = 12, 768
	// maxScanMatches limits the events that a scan keeps in memory.
	maxScanMatches = 10_000
)

// Scan is a search that cannot use a key. It reads the table in steps of bounded size, and has partial results in between.
type Scan interface {
	// ReadStep reads the next items. After an error it can be called again.
	ReadStep(context.Context) (ScanProgress, error)
}

// ScanProgress is the state of a [Scan] after a step.
type ScanProgress struct {
	ReadCount  int // the items read by all steps
	IsComplete bool
}

// scanStates is the order in which the relay moves an event. A scan in that order cannot miss an event that moves.
var scanStates = [...]table.State{table.StatePending, table.StateParked, table.StatePublished}

type scanRange struct {
	table.EventRange
	outbox *table.Table
}

// eventScan collects the events that selectEvent accepts. A step reads one page of each remaining range.
type eventScan struct {
	selectEvent func(table.StoredEvent) (table.StoredEvent, bool)
	limitErr    error // returned for more than maxScanMatches, if it is set
	// priorityShard is read to its end before the other shards' second pages. It is -1 if there is none.
	priorityShard int

	// ranges and remaining are indexed like scanStates. remaining has the unread parts of ranges.
	ranges, remaining   [len(scanStates)][]scanRange
	pageSize, readCount int
	matches             map[[3]string]searchMatch // by table and key
	stepMatches         []table.StoredEvent       // those that the last step added
}

func newEventScan(selectEvent func(table.StoredEvent) (table.StoredEvent, bool)) *eventScan {
	return &eventScan{selectEvent: selectEvent, priorityShard: -1, pageSize: firstScanPageSize, matches: map[[3]string]searchMatch{}}
}

func (s *eventScan) addRanges(outbox *table.Table, ranges ...table.EventRange) {
	for _, r := range ranges {
		index := slices.Index(scanStates[:], r.State)
		s.ranges[index], s.remaining[index] = append(s.ranges[index], scanRange{r, outbox}), append(s.remaining[index], scanRange{r, outbox})
	}
}

// addUnpublishedRanges adds a shard's pending and parked events of subject, or of all subjects for "".
func (s *eventScan) addUnpublishedRanges(outbox *table.Table, shard int, subject string) {
	s.addRanges(outbox, table.EventRange{State: table.StatePending, Shard: shard, Subject: subject}, table.EventRange{State: table.StateParked, Shard: shard, Subject: subject})
}

func (s *eventScan) isComplete() bool {
	return !slices.ContainsFunc(s.remaining[:], func(ranges []scanRange) bool { return len(ranges) > 0 })
}

// readRemaining completes the scan. Unless onFound is nil, it receives the new events of each step but the last.
func (s *eventScan) readRemaining(ctx context.Context, onFound func([]Event), onProgress ProgressFunc) error {
	for {
		if err := s.readStep(ctx, onProgress); err != nil || s.isComplete() {
			return err
		}
		if onFound != nil {
			sortSubjectEvents(s.stepMatches)
			onFound(mapSlice(s.stepMatches, convertMetadata))
		}
	}
}

func (s *eventScan) readStep(ctx context.Context, onProgress ProgressFunc) error {
	s.stepMatches = nil
	for index := range scanStates {
		if len(s.remaining[index]) == 0 {
			continue
		}
		remaining, err := s.readPages(ctx, s.remaining[index], onProgress)
		if err != nil {
			return err
		}
		if s.remaining[index] = remaining; len(remaining) == 0 { // the later states restart, to find the events that have moved to them
			copy(s.remaining[index+1:], s.ranges[index+1:])
		}
	}
	s.pageSize = min(4*s.pageSize, maxScanPageSize)
	return nil
}

func (s *eventScan) readPages(ctx context.Context, ranges []scanRange, onProgress ProgressFunc) ([]scanRange, error) {
	isPriorityOnly := s.pageSize > firstScanPageSize && slices.ContainsFunc(ranges, func(r scanRange) bool { return r.Shard == s.priorityShard && r.ID == "" })
	var mutex sync.Mutex
	var deferred, unfinished []scanRange
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentReads)
	for _, r := range ranges {
		if isPriorityOnly && r.Shard != s.priorityShard {
			deferred = append(deferred, r)
			continue
		}
		group.Go(func() error {
			page, rest, err := r.outbox.ReadEventRange(ctx, r.EventRange, s.pageSize)
			if r.ID == "" {
				onProgress.addCount(len(page))
			}
			mutex.Lock()
			defer mutex.Unlock()
			if s.readCount += len(page); rest != nil {
				unfinished = append(unfinished, scanRange{*rest, r.outbox})
			}
			for _, stored := range page {
				if match, isMatch := s.selectEvent(stored); isMatch {
					key := [3]string{r.outbox.Name, stored.Key.Partition, stored.Key.Sort}
					if _, isKnown := s.matches[key]; !isKnown {
						s.stepMatches = append(s.stepMatches, match)
					}
					s.matches[key] = searchMatch{match, r.outbox}
				}
			}
			if len(s.matches) > maxScanMatches {
				return cmp.Or(err, s.limitErr)
			}
			return err
		})
	}
	err := group.Wait()
	return append(deferred, unfinished...), err
}

// listMatches returns the published events, then the pending and the parked ones.
func (s *eventScan) listMatches() []searchMatch {
	getRank := func(match searchMatch) int { return (slices.Index(scanStates[:], match.State) + 1) % len(scanStates) }
	return slices.SortedFunc(maps.Values(s.matches), func(a, b searchMatch) int {
		return cmp.Or(getRank(a)-getRank(b), cmp.Compare(a.Key.Partition, b.Key.Partition), cmp.Compare(a.Key.Sort, b.Key.Sort))
	})
}

// listLatestMatches returns each event once, in the last of scanStates in which it was found.
func (s *eventScan) listLatestMatches() []searchMatch {
	matches := s.listMatches()
	slices.SortStableFunc(matches, func(a, b searchMatch) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.ID, b.ID), slices.Index(scanStates[:], b.State)-slices.Index(scanStates[:], a.State))
	})
	return slices.CompactFunc(matches, func(a, b searchMatch) bool { return a.Source == b.Source && a.ID == b.ID })
}

// isPublishedBefore reports whether stored is in the history, and was committed before since.
func isPublishedBefore(stored table.StoredEvent, since time.Time) bool {
	return stored.State == table.StatePublished && cmp.Or(stored.Time, stored.Since).Before(since)
}
