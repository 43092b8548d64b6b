package dynamo

import (
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const (
	maxTransactionActions = 100
	maxTransactionBytes   = 4 << 20

	reasonNone            = "None"
	reasonConditionFailed = "ConditionalCheckFailed"
)

// cancellationReason is the result of one action of a transaction.
type cancellationReason struct {
	Code    string
	Message string `json:",omitempty"`
	Item    item   `json:",omitempty"`
}

func newCanceledError(reasons []cancellationReason) error {
	codes := make([]string, len(reasons))
	for i, reason := range reasons {
		codes[i] = reason.Code
	}
	err := wire.Errorf("TransactionCanceledException",
		"Transaction cancelled, please refer cancellation reasons for specific reasons [%s]", strings.Join(codes, ", "))
	err.Fields = wire.Object{"CancellationReasons": reasons}
	return err
}

// convertToError returns the error that a single-item write reports for this reason.
func (r cancellationReason) convertToError() error {
	if r.Code != reasonConditionFailed {
		return wire.NewValidationError("%s", r.Message)
	}
	err := wire.Errorf("ConditionalCheckFailedException", "%s", r.Message)
	if r.Item != nil {
		err.Fields = wire.Object{"Item": r.Item}
	}
	return err
}

// ActionFault cancels a transaction at one action. The zero value injects no fault.
type ActionFault struct {
	// Index identifies the action in TransactItems. Its condition is not evaluated; all other conditions are.
	Index int
	// Code is the action's cancellation reason, such as "TransactionConflict" or "ThrottlingError".
	Code string
}

type transactWriteInput struct {
	metricParameters
	ClientRequestToken string
	TransactItems      []writeAction
	fault              ActionFault
}

type writeAction struct{ Put, Update, Delete, ConditionCheck *writeInput }

func (db *database) transactWriteItems(call wire.Call, in transactWriteInput) (struct{}, error) {
	if err := validateCount("TransactItems", len(in.TransactItems), maxTransactionActions); err != nil {
		return struct{}{}, err
	}
	writes, totalBytes := make([]preparedWrite, len(in.TransactItems)), 0
	for i, action := range in.TransactItems {
		kind, input, err := selectAction(action.Put, action.Update, action.Delete, action.ConditionCheck)
		if err != nil {
			return struct{}{}, err
		}
		if writes[i], err = db.prepareWrite(kind, *input); err != nil {
			return struct{}{}, err
		}
		if i == in.fault.Index {
			writes[i].forcedReason = in.fault.Code
		}
		totalBytes += input.Item.ComputeSize() + input.Key.ComputeSize() + input.ExpressionAttributeValues.ComputeSize()
	}
	if err := validateTransactionSize(totalBytes); err != nil {
		return struct{}{}, err
	}
	defer db.locks.lockItems(writes)()
	time.Sleep(db.transactionDuration)
	_, reasons, err := db.commitWrites(call, writes)
	if reasons != nil {
		err = newCanceledError(reasons)
	}
	return struct{}{}, err
}

func validateTransactionSize(totalBytes int) error {
	if totalBytes > maxTransactionBytes {
		return wire.NewValidationError("Transaction request cannot be larger than 4 MB")
	}
	return nil
}
