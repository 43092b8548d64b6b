package admin

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/dynabox/dynabox/internal/admin/display"
)

// Preview receives the first items that a plan selects, before the plan has counted the others. The zero value receives none.
type Preview[Item any] struct {
	Limit int
	// Show receives 1 to Limit sorted items, on any goroutine. Only a selection of parked events by id calls it again,
	// with further items up to that total.
	Show func([]Item)
}

// FormatPreviewLine returns the event's id, its position, and its reason or else its type.
func (e Event) FormatPreviewLine() string {
	return e.ID + "  " + e.FormatPosition() + "  " + cmp.Or(e.Reason, e.Type)
}

// previewBuffer collects the items of a [Preview]. addItem is safe for concurrent use.
type previewBuffer[Item any] struct {
	Preview[Item]
	compare func(a, b Item) int

	mutex      sync.Mutex
	items      []Item
	totalCount int
}

func (p Preview[Item]) newBuffer(compare func(a, b Item) int) *previewBuffer[Item] {
	return &previewBuffer[Item]{Preview: p, compare: compare}
}

func (b *previewBuffer[Item]) addItem(item Item) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.totalCount++; b.totalCount <= b.Limit {
		b.items = append(b.items, item)
	}
	if b.totalCount == b.Limit {
		b.flushItems()
	}
}

// flushItems must not run concurrently with addItem.
func (b *previewBuffer[Item]) flushItems() {
	if len(b.items) > 0 {
		slices.SortFunc(b.items, b.compare)
		b.Show(b.items)
		b.items = nil
	}
}

// finishPreview shows the items if there were fewer than Limit. If there were more, it returns a notice that counts them as noun.
func (b *previewBuffer[Item]) finishPreview(noun string) (notices []string) {
	if b.flushItems(); b.Limit == 0 || b.totalCount <= b.Limit {
		return nil
	}
	return []string{fmt.Sprintf("The list omits %s.", display.FormatCount(b.totalCount-b.Limit, noun))}
}

// compareEventTimes orders events by the time at which they entered their state.
func compareEventTimes(a, b Event) int {
	return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.ID, b.ID))
}
