package doctor

import (
	"context"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamodbtypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
)

// checkCaptureConsumer checks the function of c, and the stream and the mapping of each captured table.
func (i *inspection) checkCaptureConsumer(ctx context.Context, c stackoutput.Consumer) {
	i.beginCheck("function")
	fn := i.checkFunction(ctx, c.Function)
	for _, tableName := range c.CapturedTables {
		if streamARN := i.checkCaptureStream(ctx, tableName); streamARN != "" && fn != nil {
			i.checkCaptureMapping(ctx, fn, tableName, streamARN, i.FormatCommand("backfill", c.Name, "--captured-table", tableName))
		}
	}
}

// checkCaptureStream returns the ARN of the table's current stream, or "" if it has no usable stream.
func (i *inspection) checkCaptureStream(ctx context.Context, tableName string) string {
	i.beginCheck(tableName + " stream")
	out, err := dynamodb.NewFromConfig(i.Config).DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &tableName})
	if i.reportError(err, "table "+tableName) {
		return ""
	}
	switch stream := out.Table.StreamSpecification; {
	case stream == nil || !aws.ToBool(stream.StreamEnabled):
		i.reportFault(i.formatAWSCommand("dynamodb", "update-table", "--table-name", tableName, "--stream-specification", "StreamEnabled=true,StreamViewType=NEW_AND_OLD_IMAGES")+
			", then map the new stream to the function", "the table has no stream, so no change is captured")
	case stream.StreamViewType != dynamodbtypes.StreamViewTypeNewAndOldImages:
		i.reportFault("disable the stream and enable it with NEW_AND_OLD_IMAGES, then map the new stream to each of its readers",
			"its view is %s, and capture requires NEW_AND_OLD_IMAGES", stream.StreamViewType)
	default:
		i.reportOK("its view is %s", stream.StreamViewType)
		return aws.ToString(out.Table.LatestStreamArn)
	}
	return ""
}

func (i *inspection) checkCaptureMapping(ctx context.Context, fn *function, tableName, streamARN, backfillCommand string) {
	i.beginCheck(tableName + " mapping")
	mappings, ok := i.listMappings(ctx, streamARN)
	if !ok {
		return
	}
	createCommand := i.formatAWSCommand("lambda", "create-event-source-mapping", "--function-name", fn.name, "--event-source-arn", streamARN,
		"--starting-position", "TRIM_HORIZON", "--batch-size", strconv.Itoa(subscription.CaptureBatchSize),
		"--function-response-types", "ReportBatchItemFailures", "--bisect-batch-on-function-error")
	m := i.checkMapping(fn, mappings, "a change that fails is lost")
	if m == nil {
		i.reportFault(createCommand+", then "+backfillCommand, "no mapping connects the table's current stream to %s; a stream that is enabled again gets a new ARN", fn.name)
		return
	}
	i.checkStartingPosition(*m, createCommand, "which can miss changes whenever it is updated")
	i.checkNoDiscardLimits(*m, "changes")
	if hasFilter(*m) {
		i.addFinding(Warning, i.formatMappingUpdate(*m, "--filter-criteria", "{}"), "it has a filter, so the handler does not receive every change")
	}
	i.checkLastResult(*m, "read the function's log, and check that its role may read the stream")
	i.checkReaderCount(mappings, "have the other functions consume events")
	i.reportOK("it is enabled, on the current stream from TRIM_HORIZON, reports batch item failures, and has no retry or age limit")
}
