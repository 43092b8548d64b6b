package admin

import (
	"context"

	"github.com/dynabox/dynabox/internal/admin/health"
	"github.com/dynabox/dynabox/internal/table"
)

// minHeldPerPage is the number of held events after which a page of blocked subjects may end.
const minHeldPerPage = 1000

// ListBlockedSubjects passes the subjects for which a consumer holds events to visitPage, and returns their count.
// Each page is non-empty, and has the longest wait first. Up to minHeldPerPage held events are always in one page.
func (d *Deployment) ListBlockedSubjects(ctx context.Context, consumerName string, visitPage func([]health.BlockedSubject) error) (subjectCount int, err error) {
	c, err := d.openEventConsumer(ctx, consumerName, "inbox held")
	if err != nil {
		return 0, err
	}
	return c.listBlockedSubjects(ctx, visitPage)
}

func (c consumer) listBlockedSubjects(ctx context.Context, visitPage func([]health.BlockedSubject) error) (subjectCount int, err error) {
	var page []health.BlockedSubject
	heldCount := 0
	for subject, err := range streamShards(ctx, c.readBlockedShard) {
		if err == nil && heldCount >= minHeldPerPage && len(page) >= PageSize {
			err = visitPage(health.SortByWait(page))
			page, heldCount = nil, 0
		}
		if err != nil {
			return subjectCount, err
		}
		page, heldCount, subjectCount = append(page, subject), heldCount+subject.Held, subjectCount+1
	}
	if len(page) > 0 {
		err = visitPage(health.SortByWait(page))
	}
	return subjectCount, err
}

// readBlockedShard sends a subject only after it has read all of its held events.
func (c consumer) readBlockedShard(ctx context.Context, shard int, sendPage func([]health.BlockedSubject) error) error {
	var summary health.HeldSummary
	return forEachPage(func(request table.PageRequest) (string, error) {
		page, err := c.inbox.QueryHeldPage(ctx, c.Name, shard, request)
		if err == nil {
			err = summary.AddEntries(ctx, c.inbox, page.Values)
		}
		if err != nil {
			return "", err
		}
		completeCount := len(summary.Subjects)
		if page.Next != "" { // the last subject may continue on the next page
			completeCount = max(completeCount-1, 0)
		}
		complete := summary.Subjects[:completeCount]
		summary.Subjects = summary.Subjects[completeCount:]
		return page.Next, sendPage(complete)
	})
}

// ListBlockedSubjectPage reads a page of the subjects for which a consumer holds events, by name.
func (d *Deployment) ListBlockedSubjectPage(ctx context.Context, consumerName, token string) (page Page[health.BlockedSubject], err error) {
	c, err := d.openEventConsumer(ctx, consumerName, "inbox held")
	if err != nil {
		return page, err
	}
	held, err := readPage(token, nil, func(request table.PageRequest) (table.Page[table.HeldEntry], error) {
		return c.inbox.ListHeld(ctx, c.Name, request)
	})
	if err != nil {
		return page, err
	}
	var summary health.HeldSummary
	if err := summary.AddEntries(ctx, c.inbox, held.Rows); err != nil {
		return page, err
	}
	if len(summary.Subjects) > 0 && held.ContinuationToken != "" {
		last, lastHeld := &summary.Subjects[len(summary.Subjects)-1], held.Rows[len(held.Rows)-1]
		last.HasMore = last.Source == lastHeld.Source && last.Subject == lastHeld.Subject
	}
	return Page[health.BlockedSubject]{summary.Subjects, held.ReadCount, held.ContinuationToken}, nil
}
