package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dynabox/dynabox/internal/table"
)

const (
	maxConcurrentGroups = 32
	// maxKeysPerPass bounds the memory for sorting dead letters. Each further maxKeysPerPass takes another pass over the table.
	maxKeysPerPass = 50_000
	// maxBodyHashes bounds the memory for recognizing copies. A copy that is not recognized stays a harmless duplicate.
	maxBodyHashes = 1_000_000
)

// deadLetterQuery selects a consumer's dead letters in the table.
type deadLetterQuery struct {
	ids        []string // empty selects all
	errorGroup string   // empty selects all
	preview    Preview[Event]
	// validate is called concurrently for each dead letter, unless it is nil.
	validate   func(context.Context, *table.FailureEntry) error
	onProgress ProgressFunc
}

// deadLetterSelection is the dead letters in the table that a plan has counted.
type deadLetterSelection struct {
	consumer
	ids         []string // empty selects all
	errorGroup  string   // empty selects all
	keysPerPass int

	recordCount int
	missingIDs  []string
	notices     []string // of the preview
	// cutoff is the time of the newest dead letter that was counted, so one that fails again is not visited twice.
	cutoff time.Time
}

func (c consumer) selectDeadLetters(ctx context.Context, query deadLetterQuery) (*deadLetterSelection, error) {
	s := &deadLetterSelection{consumer: c, ids: query.ids, errorGroup: query.errorGroup, keysPerPass: maxKeysPerPass, missingIDs: slices.Clone(query.ids)}
	preview := query.preview.newBuffer(compareEventTimes)
	var mutex sync.Mutex
	err := s.readRecords(ctx, func(e *table.FailureEntry) error {
		if query.validate != nil {
			if err := query.validate(ctx, e); err != nil {
				return err
			}
		}
		preview.addItem(Event{ID: e.EventID, Source: e.Source, Type: e.Type, Subject: e.Subject, Sequence: e.Sequence, Since: e.DeadLetteredAt, Reason: e.Error})
		query.onProgress.addCount(1)
		mutex.Lock()
		defer mutex.Unlock()
		s.recordCount, s.missingIDs = s.recordCount+1, removeID(s.missingIDs, e.EventID)
		if e.DeadLetteredAt.After(s.cutoff) {
			s.cutoff = e.DeadLetteredAt
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.notices = preview.finishPreview("dead letter")
	return s, nil
}

// selectStoredDeadLetters is selectDeadLetters for a command that reads no queue, so each of query.ids must be in the table.
func (d *Deployment) selectStoredDeadLetters(ctx context.Context, c consumer, query deadLetterQuery) (*deadLetterSelection, error) {
	selection, err := c.selectDeadLetters(ctx, query)
	if err == nil && len(selection.missingIDs) > 0 {
		return nil, fmt.Errorf("the table has no dead letter with id %q; see %s", selection.missingIDs[0], d.FormatCommand("inbox", "failures", c.Name))
	}
	return selection, err
}

// getCopyCutoff returns the time by which the dead-letter queue had the copies. It allows for a local clock that is
// behind the consumer's.
func (s *deadLetterSelection) getCopyCutoff() time.Time {
	return slices.MaxFunc([]time.Time{time.Now(), s.cutoff.Add(time.Second)}, time.Time.Compare)
}

func removeID(ids []string, id string) []string {
	return slices.DeleteFunc(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

func (s *deadLetterSelection) readRecords(ctx context.Context, visit func(*table.FailureEntry) error) error {
	visitSelected := func(entry *table.FailureEntry) error {
		if !entry.IsDeadLetter() || !isInErrorGroup(entry.Error, s.errorGroup) {
			return nil
		}
		return visit(entry)
	}
	if len(s.ids) > 0 {
		entries, err := s.queryFailures(ctx, "", s.ids...)
		for index := 0; err == nil && index < len(entries); index++ {
			err = visitSelected(&entries[index])
		}
		return err
	}
	return s.forEachFailure(ctx, visitSelected)
}

// deadLetterKey orders dead letters by FIFO group, and within a group as they were dead-lettered.
type deadLetterKey struct {
	table.InboxID
	group          string
	deadLetteredAt time.Time
	sequence       uint64
}

func compareDeadLetterKeys(a, b deadLetterKey) int {
	if a.IsChange() && b.IsChange() { // a change's id has its stream position, whereas functions' clocks can differ
		return cmp.Or(strings.Compare(a.group, b.group), strings.Compare(a.EventID, b.EventID))
	}
	if order := cmp.Or(strings.Compare(a.group, b.group), a.deadLetteredAt.Compare(b.deadLetteredAt), cmp.Compare(a.sequence, b.sequence)); order != 0 {
		return order
	}
	return strings.Compare(a.GetKey().Sort, b.GetKey().Sort)
}

// readKeys returns the lowest keysPerPass keys that follow after.
func (s *deadLetterSelection) readKeys(ctx context.Context, after deadLetterKey) (keys []deadLetterKey, err error) {
	keepLowest := func() {
		slices.SortFunc(keys, compareDeadLetterKeys)
		keys = keys[:min(len(keys), s.keysPerPass)]
	}
	var mutex sync.Mutex
	err = s.readRecords(ctx, func(entry *table.FailureEntry) error {
		key := deadLetterKey{entry.InboxID, entry.Group, entry.DeadLetteredAt, entry.Sequence}
		if !key.deadLetteredAt.After(s.cutoff) && compareDeadLetterKeys(key, after) > 0 {
			mutex.Lock()
			defer mutex.Unlock()
			if keys = append(keys, key); len(keys) == 2*s.keysPerPass {
				keepLowest()
			}
		}
		return nil
	})
	keepLowest()
	return keys, err
}

// visitDeadLetters calls visit concurrently, but in order within a FIFO group. After an error, or when ctx ends, it
// completes the calls in flight and starts no more.
func (s *deadLetterSelection) visitDeadLetters(ctx context.Context, visit func(context.Context, *table.StoredFailure) error) error {
	for after, hasMore := (deadLetterKey{}), s.recordCount > 0; hasMore; {
		keys, err := s.readKeys(ctx, after)
		if err != nil || len(keys) == 0 {
			return err
		}
		after, hasMore = keys[len(keys)-1], len(keys) == s.keysPerPass
		workers, workerCtx := errgroup.WithContext(ctx)
		workers.SetLimit(maxConcurrentGroups)
		for len(keys) > 0 && workerCtx.Err() == nil {
			end := 1
			for end < len(keys) && keys[0].group != "" && keys[end].group == keys[0].group {
				end++
			}
			groupKeys := keys[:end]
			keys = keys[end:]
			workers.Go(func() error { return s.visitGroup(workerCtx, groupKeys, visit) })
		}
		if err := cmp.Or(workers.Wait(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (s *deadLetterSelection) visitGroup(ctx context.Context, keys []deadLetterKey, visit func(context.Context, *table.StoredFailure) error) error {
	for _, key := range keys {
		stored, err := s.inbox.GetStoredFailure(ctx, key.InboxID)
		if stored != nil && stored.DeadLetteredAt.Equal(key.deadLetteredAt) {
			err = visit(context.WithoutCancel(ctx), stored)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bodySet recognizes the dead-letter queue's copies by their bodies, since only the consumer can compute the id of a
// foreign event. It is safe for concurrent use.
type bodySet struct {
	mutex  sync.Mutex
	hashes map[[sha256.Size]byte]struct{}
}

func (s *bodySet) addBody(body string) {
	hash := sha256.Sum256([]byte(body))
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.hashes == nil {
		s.hashes = map[[sha256.Size]byte]struct{}{}
	}
	if len(s.hashes) < maxBodyHashes {
		s.hashes[hash] = struct{}{}
	}
}

func (s *bodySet) containsBody(body string) bool {
	hash := sha256.Sum256([]byte(body))
	s.mutex.Lock()
	defer s.mutex.Unlock()
	_, isFound := s.hashes[hash]
	return isFound
}
