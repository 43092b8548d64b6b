package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
)

func (i *inspection) checkStreamMapping(ctx context.Context, fn *function, t Table, stream string, hasScheduleQueue bool) {
	i.beginCheck("mapping")
	mappings, ok := i.listMappings(ctx, stream)
	if !ok {
		return
	}
	filters := []types.Filter{{Pattern: new(table.FormatStreamFilter(t.PartitionKey))}}
	if hasScheduleQueue {
		filters = append(filters, types.Filter{Pattern: new(table.FormatScheduleStreamFilter(t.PartitionKey))})
	}
	filter := marshalJSON(types.FilterCriteria{Filters: filters})
	maxAge := fmt.Sprint(relay.MaxRecordAge.Seconds())
	create := i.formatAWSCommand("lambda", "create-event-source-mapping", "--function-name", fn.name, "--event-source-arn", stream,
		"--starting-position", "TRIM_HORIZON", "--batch-size", "1000", "--maximum-record-age-in-seconds", maxAge,
		"--function-response-types", "ReportBatchItemFailures", "--filter-criteria", filter)
	m := i.checkMapping(fn, mappings, "an event that fails once waits for the sweeper")
	if m == nil {
		i.reportFault(create, "no mapping connects the table's current stream to %s; a stream that is turned off and on gets a new ARN", fn.name)
		return
	}
	i.checkStartingPosition(*m, create, "which can miss records whenever it is updated")
	if age := time.Duration(aws.ToInt32(m.MaximumRecordAgeInSeconds)) * time.Second; age <= 0 || age > relay.MaxRecordAge {
		i.reportFault(i.formatMappingUpdate(*m, "--maximum-record-age-in-seconds", maxAge),
			"it retries records for over %s seconds, so after an outage the relay repeats what the sweeper sent", maxAge)
	}
	i.checkStreamFilter(*m, t, hasScheduleQueue, i.formatMappingUpdate(*m, "--filter-criteria", filter))
	i.checkLastResult(*m, "read the relay's log, and check that its role may read the stream")
	i.checkReaderCount(mappings, "have the other functions consume events, or move the outbox to a separate table")
	i.reportOK("it is enabled, on the current stream from TRIM_HORIZON, filtered, and reports batch item failures")
}

// checkStreamFilter evaluates the patterns on sample records, so it accepts any equivalent filter.
func (i *inspection) checkStreamFilter(m mapping, t Table, hasScheduleQueue bool, fix string) {
	if m.KMSKeyArn != nil {
		i.reportSkipped("its filter is encrypted, and was not checked")
		return
	}
	if !hasFilter(m) {
		i.reportFault(fix, "it has no filter, so every change to the table invokes the relay")
		return
	}
	var patternErr error
	passesFilter := func(eventName, partition string) bool {
		keys := map[string]map[string]string{t.PartitionKey: {"S": partition}, t.SortKey: {"S": "any"}}
		image := maps.Clone(keys)
		image["cloudevent"] = map[string]string{"S": "{}"}
		record := fmt.Sprintf(`{"eventName":%q,"dynamodb":{"Keys":%s,"NewImage":%s}}`, eventName, marshalJSON(keys), marshalJSON(image))
		isMatch, err := matchFilters(m.FilterCriteria.Filters, record)
		patternErr = cmp.Or(patternErr, err)
		return isMatch
	}
	passesPending := passesFilter("INSERT", table.PendingPrefix+"00") && passesFilter("INSERT", table.PendingPrefix+"63")
	passesPointers := passesFilter("INSERT", table.DuePrefix+"00") && passesFilter("INSERT", table.DuePrefix+"63")
	passesOthers := passesFilter("REMOVE", table.PendingPrefix+"00") || passesFilter("INSERT", table.PublishedPrefix+"00")
	switch {
	case patternErr != nil:
		i.addFinding(Unknown, fix, "its filter could not be evaluated: %s", patternErr)
	case !passesPending:
		i.reportFault(fix, "its filter drops new pending items, so events wait for the sweeper")
	case hasScheduleQueue && !passesPointers:
		i.reportFault(fix, "its filter drops new schedules, so those that are due soon wait for the sweeper")
	case passesOthers:
		i.reportFault(fix, "its filter passes more than new pending items, so the relay's own writes invoke it")
	}
}
