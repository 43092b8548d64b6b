package messaging

import (
	"regexp"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

var entryIDPattern = regexp.MustCompile(`^[\w-]{1,80}$`)

type entryID struct {
	ID string `json:"Id"`
}

// validateBatch applies the batch-level limits that SQS and SNS share.
func validateBatch(ids []string, size, maxSize int) error {
	switch {
	case len(ids) == 0:
		return wire.Errorf("EmptyBatchRequest", "the batch has no entries")
	case len(ids) > maxBatchEntries:
		return wire.Errorf("TooManyEntriesInBatchRequest", "the batch has %d entries; the limit is %d", len(ids), maxBatchEntries)
	case size > maxSize:
		return wire.Errorf("BatchRequestTooLong", "the batch has %d bytes; the limit is %d", size, maxSize)
	}
	seen := map[string]bool{}
	for _, id := range ids {
		if !entryIDPattern.MatchString(id) {
			return wire.Errorf("InvalidBatchEntryId", "an entry's Id must be 1 to 80 letters, digits, hyphens or underscores")
		}
		if seen[id] {
			return wire.Errorf("BatchEntryIdsNotDistinct", "duplicate entry Id %s", id)
		}
		seen[id] = true
	}
	return nil
}

// entryFailure is a failed entry of an SQS or SNS batch.
type entryFailure struct {
	ID            string `json:"Id" xml:"Id"`
	Code, Message string
	SenderFault   bool
}

type batchOutput[T any] struct {
	Successful []T            `json:",omitempty" xml:"Successful>member"`
	Failed     []entryFailure `json:",omitempty" xml:"Failed>member"`
}

// executeEntry executes one batch entry, unless a FailedEntries fault is injected, and appends the result.
func (out *batchOutput[T]) executeEntry(call wire.Call, id string, execute func() (T, *wire.Error)) {
	if call.ShouldInject(wire.FailedEntries) {
		out.Failed = append(out.Failed, entryFailure{ID: id, Code: "InternalError", Message: "an internal error occurred"})
	} else if result, err := execute(); err != nil {
		out.Failed = append(out.Failed, entryFailure{ID: id, Code: err.Code, Message: err.Message, SenderFault: true})
	} else {
		out.Successful = append(out.Successful, result)
	}
}
