package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"
)

type mapping = types.EventSourceMappingConfiguration

// listMappings lists by event source, because a list by function name may omit aliases.
func (i *inspection) listMappings(ctx context.Context, sourceARN string) (mappings []mapping, ok bool) {
	return i.queryMappings(ctx, &lambda.ListEventSourceMappingsInput{EventSourceArn: &sourceARN})
}

func (i *inspection) queryMappings(ctx context.Context, in *lambda.ListEventSourceMappingsInput) (mappings []mapping, ok bool) {
	pages := lambda.NewListEventSourceMappingsPaginator(lambda.NewFromConfig(i.Config), in)
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if i.reportError(err, "the mapping") {
			return nil, false
		}
		mappings = append(mappings, page.EventSourceMappings...)
	}
	return mappings, true
}

func isEnabled(m mapping) bool {
	return !slices.Contains([]string{"Disabled", "Disabling", "Deleting"}, aws.ToString(m.State))
}

func (i *inspection) formatMappingUpdate(m mapping, flags ...string) string {
	return i.formatAWSCommand(append([]string{"lambda", "update-event-source-mapping", "--uuid", aws.ToString(m.UUID)}, flags...)...)
}

// checkMapping applies the checks common to all mappings, and returns nil if fn has none. failureConsequence
// describes the effect of an unreported batch item failure, and is "" if fn reports none.
func (i *inspection) checkMapping(fn *function, mappings []mapping, failureConsequence string) *mapping {
	var found *mapping
	for _, m := range mappings {
		if fn.matchesARN(aws.ToString(m.FunctionArn)) && (found == nil || isEnabled(m)) {
			found = &m
		}
	}
	if found == nil {
		return nil
	}
	if !isEnabled(*found) {
		i.reportFault(i.formatMappingUpdate(*found, "--enabled"), "it is %s", strings.ToLower(aws.ToString(found.State)))
	}
	if failureConsequence != "" && !slices.Contains(found.FunctionResponseTypes, types.FunctionResponseTypeReportBatchItemFailures) {
		i.reportFault(i.formatMappingUpdate(*found, "--function-response-types", "ReportBatchItemFailures"), "it does not report batch item failures, so %s", failureConsequence)
	}
	return found
}

// checkNoDiscardLimits checks the limits at which Lambda skips a log's records. Both default to -1, which is unlimited.
func (i *inspection) checkNoDiscardLimits(m mapping, recordNoun string) {
	if limit := m.MaximumRetryAttempts; limit != nil && *limit >= 0 {
		i.reportFault(i.formatMappingUpdate(m, "--maximum-retry-attempts=-1"), "MaximumRetryAttempts is %d, so Lambda discards a failing batch without a dead letter", *limit)
	}
	if limit := aws.ToInt32(m.MaximumRecordAgeInSeconds); limit > 0 {
		i.reportFault(i.formatMappingUpdate(m, "--maximum-record-age-in-seconds=-1"), "MaximumRecordAgeInSeconds is %d, so Lambda discards older %s without a dead letter", limit, recordNoun)
	}
}

// checkStartingPosition takes the fix that creates the mapping again, and the consequence of any position but TRIM_HORIZON.
func (i *inspection) checkStartingPosition(m mapping, createFix, consequence string) {
	if m.StartingPosition != types.EventSourcePositionTrimHorizon {
		i.reportFault(i.formatAWSCommand("lambda", "delete-event-source-mapping", "--uuid", aws.ToString(m.UUID))+", then "+createFix,
			"it starts at %s, %s", m.StartingPosition, consequence)
	}
}

func (i *inspection) checkLastResult(m mapping, fix string) {
	if result := aws.ToString(m.LastProcessingResult); strings.HasPrefix(result, "PROBLEM") {
		i.reportFault(fix, "its last result is %q", result)
	}
}

// maxStreamReaders is the number of readers that a shard serves before it throttles them.
const maxStreamReaders = 2

// checkReaderCount takes all mappings of one stream, and modifies the slice.
func (i *inspection) checkReaderCount(mappings []mapping, fix string) {
	if readerCount := len(slices.DeleteFunc(mappings, func(m mapping) bool { return !isEnabled(m) })); readerCount > maxStreamReaders {
		i.reportFault(fix, "%d functions read the stream, which throttles more than %d", readerCount, maxStreamReaders)
	}
}

func hasFilter(m mapping) bool { return m.FilterCriteria != nil && len(m.FilterCriteria.Filters) > 0 }

// matchFilters reports whether record passes one of a mapping's filters.
func matchFilters(filters []types.Filter, record string) (bool, error) {
	for _, filter := range filters {
		if isMatch, err := matchPattern(aws.ToString(filter.Pattern), record); isMatch || err != nil {
			return isMatch, err
		}
	}
	return false, nil
}
