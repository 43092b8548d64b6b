package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/dynabox/dynabox/internal/table"
)

const (
	// PageSize is the maximum number of rows in a [Page].
	PageSize = 50
	// The items that a page with a filter reads, without and with a continuation token.
	firstFilteredReadCount, filteredReadCount = 200, 1000
)

// Page is the result of a bounded number of reads. With a filter it can be short or empty although another page follows.
type Page[T any] struct {
	Rows              []T
	ReadCount         int
	ContinuationToken string // empty on the last page
}

func encodeToken(sortKey string) string { return base64.RawURLEncoding.EncodeToString([]byte(sortKey)) }

func decodeToken(token string) (sortKey string, err error) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || !utf8.Valid(decoded) || (table.Key{Sort: string(decoded)}).Validate() != nil {
		return "", UsageError(fmt.Sprintf("continuation token %.100q is invalid", token))
	}
	return string(decoded), nil
}

// readPage returns the values that filter accepts, or all of them if filter is nil.
func readPage[T any](token string, filter func(T) bool, read func(table.PageRequest) (table.Page[T], error)) (page Page[T], err error) {
	request := table.PageRequest{Limit: PageSize}
	if request.AfterSort, err = decodeToken(token); err != nil {
		return page, err
	}
	if filter != nil {
		if request.Limit = filteredReadCount; token == "" {
			request.Limit = firstFilteredReadCount
		}
	}
	stored, err := read(request)
	page.ContinuationToken = encodeToken(stored.Next)
	for index, value := range stored.Values {
		if len(page.Rows) == PageSize {
			page.ContinuationToken = encodeToken(stored.SortKeys[index-1])
			break
		}
		if page.ReadCount++; filter == nil || filter(value) {
			page.Rows = append(page.Rows, value)
		}
	}
	return page, err
}

// EventQuery selects a page of the outbox's events in one state.
type EventQuery struct {
	State             table.State
	Source, Subject   string // optional, except for retained events
	ErrorGroup        string // a [FailureGroup.ID] of parked events
	ContinuationToken string
}

// ListEvents reads events without their data: published and retained ones newest first, and the others by subject.
func (d *Deployment) ListEvents(ctx context.Context, query EventQuery) (Page[Event], error) {
	if !slices.Contains(scanStates[:], query.State) && (query.State != table.StateRetained || query.Source == "" || query.Subject == "") {
		return Page[Event]{}, UsageError(fmt.Sprintf("the state is %.40q; it must be pending, parked, published, or retained with a source and a subject", query.State))
	}
	outbox, err := d.openOutbox(ctx)
	if err = cmp.Or(err, validateSubject(query.Subject)); err != nil {
		return Page[Event]{}, err
	}
	var filter func(table.StoredEvent) bool
	if query.State != table.StateRetained && query.Source+query.ErrorGroup != "" || query.State == table.StatePublished && query.Subject != "" {
		filter = func(e table.StoredEvent) bool {
			return EventFilter{Source: query.Source, Subject: query.Subject}.matchesEvent(e) && isInErrorGroup(e.Reason, query.ErrorGroup)
		}
	}
	page, err := readPage(query.ContinuationToken, filter, func(request table.PageRequest) (table.Page[table.StoredEvent], error) {
		return outbox.ListEvents(ctx, query.State, table.SubjectID{Source: query.Source, Subject: query.Subject}, request)
	})
	return Page[Event]{mapSlice(page.Rows, convertMetadata), page.ReadCount, page.ContinuationToken}, err
}

// RecentFailureQuery selects a page of a consumer's failure records. An empty State or ErrorGroup matches every record.
type RecentFailureQuery struct {
	Consumer          string
	State             table.Outcome
	ErrorGroup        string // a [FailureGroup.ID]
	ContinuationToken string
}

// ListRecentFailures reads failure records, those of the newest events first.
func (d *Deployment) ListRecentFailures(ctx context.Context, query RecentFailureQuery) (Page[Failure], error) {
	c, err := d.openConsumer(ctx, query.Consumer)
	if err != nil {
		return Page[Failure]{}, err
	}
	var filter func(table.FailureEntry) bool
	if query.State != "" || query.ErrorGroup != "" {
		filter = func(e table.FailureEntry) bool {
			return (query.State == "" || query.State == convertFailure(e).State) && isInErrorGroup(e.Error, query.ErrorGroup)
		}
	}
	page, err := readPage(query.ContinuationToken, filter, func(request table.PageRequest) (table.Page[table.FailureEntry], error) {
		return c.inbox.ListFailures(ctx, c.Name, request)
	})
	if err != nil {
		return Page[Failure]{}, err
	}
	failures, err := c.convertFailures(ctx, page.Rows)
	return Page[Failure]{failures, page.ReadCount, page.ContinuationToken}, err
}
