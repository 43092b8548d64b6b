package localdeploy

import (
	"context"
	"log/slog"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/dynabox/dynabox/internal/table"

	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/store"
)

const crashAccessKey = "crashing"

var errCrashed = &smithy.GenericAPIError{Code: "Crashed", Fault: smithy.FaultClient}

// withSimulatedCrash passes each batch first to a handler whose commits fail, and then to handler. Both run in one
// delivery, so the crash does not increase the receive count. Like a crashed function, the first handler
// records no attempt and delays no message.
func (d *Deployment) withSimulatedCrash(consumer store.Consumer, source string, handler mapping.Function) (mapping.Function, error) {
	config := d.newStoreConfig(source)
	config.Logger = slog.New(slog.DiscardHandler)
	config.DynamoDB = failingCommitClient{dynamodb.NewFromConfig(d.NewConfigWithAccessKey(crashAccessKey)), d.Table.PartitionKey}
	sqsConfig := d.NewConfigWithAccessKey(crashAccessKey)
	sqsConfig.APIOptions = append(sqsConfig.APIOptions, func(*middleware.Stack) error { return errCrashed })
	crashingStore, err := d.openStore(sqsConfig, config)
	if err != nil {
		return nil, err
	}
	return mapping.FunctionFunc(func(ctx context.Context, payload []byte) ([]byte, error) {
		_, _ = crashingStore.Handler(consumer).Invoke(ctx, payload) // A crashed function returns no response.
		return handler.Invoke(ctx, payload)
	}), nil
}

type failingCommitClient struct {
	*dynamodb.Client
	partitionKey string
}

func (failingCommitClient) TransactWriteItems(context.Context, *dynamodb.TransactWriteItemsInput, ...func(*dynamodb.Options)) (*dynamodb.TransactWriteItemsOutput, error) {
	return nil, errCrashed
}

func (failingCommitClient) BatchWriteItem(context.Context, *dynamodb.BatchWriteItemInput, ...func(*dynamodb.Options)) (*dynamodb.BatchWriteItemOutput, error) {
	return nil, errCrashed
}

// PutItem lets leases through, because the handler runs only after its lease is acquired.
func (c failingCommitClient) PutItem(ctx context.Context, in *dynamodb.PutItemInput, options ...func(*dynamodb.Options)) (*dynamodb.PutItemOutput, error) {
	if key, ok := in.Item[c.partitionKey].(*types.AttributeValueMemberS); ok && strings.HasPrefix(key.Value, table.FailurePrefix) {
		return nil, errCrashed
	}
	return c.Client.PutItem(ctx, in, options...)
}
