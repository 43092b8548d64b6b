package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/jsonvalue"
	"github.com/dynabox/dynabox/internal/table"
)

// PlanCorrection plans replacing the parked event that has id with file, and making it pending again. If several
// sources used id, the file's source selects the event.
func (d *Deployment) PlanCorrection(ctx context.Context, id string, file *EventFile, onProgress ProgressFunc) (*ParkedPlan, error) {
	outbox, err := d.openOutbox(ctx)
	if err != nil {
		return nil, err
	}
	original, corrected, err := d.findCorrectionTarget(ctx, outbox.Table, id, file, onProgress)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkTypeAndData(original, file), checkExtensions(original, file)); err != nil {
		return nil, err
	}
	if err := checkPreviousID(ctx, outbox.Table, original, file, onProgress); err != nil {
		return nil, err
	}
	plan := &ParkedPlan{outbox: outbox.Table, NeedsBackup: true}
	plan.selects = func(event table.StoredEvent) bool { return event.Key == original.Key }
	// The write is conditional on the text that was checked here, not on the text that Apply reads.
	plan.write = func(ctx context.Context, _ table.StoredEvent) (table.StoredEvent, error) {
		return corrected, outbox.RequeueParked(ctx, corrected, time.Now())
	}
	plan.addEvent(original)
	plan.Notices = []string{convertMetadata(original).FormatPreviewLine()}
	plan.summarizeChange("back up %s, replace it with the corrected one, and make it pending again.")
	if original.Unreadable != nil { // checkTypeAndData had no type to compare with
		plan.Action += fmt.Sprintf(" Its type will be %q.", file.Type)
	}
	return plan, nil
}

// findCorrectionTarget reads the keys of the file's subject first. It reads the others only for an item with a wrong
// key, or to report a mismatch.
func (d *Deployment) findCorrectionTarget(
	ctx context.Context, outbox *table.Table, id string, file *EventFile, onProgress ProgressFunc,
) (original, corrected table.StoredEvent, _ error) {
	mismatch := d.newNotParkedError(id)
	for _, subject := range slices.Compact([]string{file.Subject, ""}) {
		for event, err := range queryParked(ctx, outbox, subject) {
			if err != nil {
				return original, corrected, err
			}
			if onProgress.addCount(1); !strings.EqualFold(event.ID, id) {
				continue
			}
			if corrected, mismatch = event.WithCorrection(file.cloudEvent); mismatch == nil {
				return event, corrected, nil
			}
		}
	}
	return original, corrected, mismatch
}

// checkTypeAndData rejects a change to a readable event's type, which may match no rule and so reach no consumer, or
// to the JSON kind of its data, which no consumer could decode.
func checkTypeAndData(original table.StoredEvent, file *EventFile) error {
	if original.Unreadable != nil {
		return nil //nolint:nilerr // An unreadable original has no type or data to compare.
	}
	if file.Type != original.Type {
		return fmt.Errorf("a corrected event must keep its type, which is %q and not %q", original.Type, file.Type)
	}
	originalData, data := jsonvalue.Value(original.CloudEvent).GetMember("data"), jsonvalue.Value(file.cloudEvent).GetMember("data")
	expectedKind, kind := jsonvalue.DescribeKind(originalData.Kind()), jsonvalue.DescribeKind(data.Kind())
	if originalData != "" && originalData != "null" && kind != expectedKind {
		return fmt.Errorf(`a corrected event must keep the JSON kind of its "data", which is a %s and not a %s`, expectedKind, kind)
	}
	return nil
}

// checkExtensions rejects a nonstandard attribute that the original lacks, which is usually a misspelling. It
// searches the text, because the original may be invalid JSON.
func checkExtensions(original table.StoredEvent, file *EventFile) error {
	for _, name := range file.extensions {
		if !strings.Contains(original.FormatText(), strconv.Quote(name)) {
			return fmt.Errorf("attribute %.40q is unknown, and the original does not have it; the standard attributes are %s",
				name, strings.Join(standardAttributes, ", "))
		}
	}
	return nil
}

// checkPreviousID compares file.PreviousID with the original's. If it differs, or the original has none, it must be
// the id of the predecessor in the table. With no predecessor stored, only an original without one accepts a new value.
func checkPreviousID(ctx context.Context, outbox *table.Table, original table.StoredEvent, file *EventFile, onProgress ProgressFunc) error {
	var originalID string
	// A syntax error is ignored, because the members before it have been visited.
	_ = jsonvalue.Value(original.CloudEvent).VisitMembers(func(name string, value jsonvalue.Value) {
		if name == "previousid" {
			originalID = value.UnquoteOrEmpty()
		}
	})
	if file.Sequence <= 1 || file.PreviousID == originalID {
		return nil
	}
	subjectEvents, err := findSubject(ctx, outbox, SearchOptions{Subject: file.Subject}, onProgress)
	if err != nil {
		return err
	}
	predecessors := slices.DeleteFunc(subjectEvents, func(event table.StoredEvent) bool {
		return event.Source != file.Source || event.Sequence != file.Sequence-1
	})
	switch {
	case slices.ContainsFunc(predecessors, func(event table.StoredEvent) bool { return event.ID == file.PreviousID }):
		return nil
	case len(predecessors) > 0:
		return fmt.Errorf("previousid is %q, but the event with sequence %d has id %q", file.PreviousID, file.Sequence-1, predecessors[0].ID)
	case originalID != "":
		return newPreviousIDError(originalID, file.PreviousID)
	}
	return nil
}

func newPreviousIDError(originalID, correctedID string) error {
	return fmt.Errorf("a corrected event must keep its previousid, which is %q and not %q", originalID, correctedID)
}
