package doctor

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/dynabox/dynabox/internal/admin/queue"
)

// visibilityFactor is the ratio of visibility timeout to function timeout that Lambda recommends.
const visibilityFactor = 6

// checkQueueMapping checks that fn receives every message of the queue at url. fixSuffix follows the fix of a fault
// that loses messages, and failureConsequence is as in checkMapping.
func (i *inspection) checkQueueMapping(ctx context.Context, fn *function, url string, attributes queueAttributes, failureConsequence, fixSuffix string) {
	mappings, ok := i.listMappings(ctx, attributes.getARN())
	if !ok {
		return
	}
	switch m := i.checkMapping(fn, mappings, failureConsequence); {
	case m == nil:
		i.reportFault(i.formatAWSCommand("lambda", "create-event-source-mapping", "--function-name", fn.name, "--event-source-arn", attributes.getARN(),
			"--function-response-types", "ReportBatchItemFailures"), "no mapping connects the queue to %s", fn.name)
	case hasFilter(*m):
		i.reportFault(i.formatMappingUpdate(*m, "--filter-criteria", "{}")+fixSuffix, "it has a filter, and Lambda deletes the messages that do not pass it")
	}
	for _, other := range mappings {
		if arn := aws.ToString(other.FunctionArn); isEnabled(other) && !fn.matchesARN(arn) {
			i.reportFault(i.formatMappingUpdate(other, "--no-enabled")+fixSuffix, "%s also reads the queue, so %s loses the messages that it receives", arn, fn.name)
		}
	}
	if visibility := attributes.getDuration("VisibilityTimeout"); visibility < fn.timeout {
		i.reportFault(i.formatAttributeUpdate(url, "VisibilityTimeout", fmt.Sprint(visibilityFactor*fn.timeout.Seconds())),
			"the queue delivers a message again after %s, while the function may run for %s", visibility, fn.timeout)
	}
	i.reportOK("it is enabled, and delivers every message to %s", fn.name)
}

// checkScheduleQueue skips the mapping if relayFunction is nil.
func (i *inspection) checkScheduleQueue(ctx context.Context, url string, relayFunction *function) {
	i.beginCheck("schedule queue")
	q := queue.New(i.Config, url)
	attributes, err := q.GetAttributes(ctx)
	if i.reportError(err, "queue "+q.GetName()) {
		return
	}
	if i.reportOK("%s exists", q.GetName()); relayFunction != nil {
		i.beginCheck("schedule queue mapping")
		i.checkQueueMapping(ctx, relayFunction, url, attributes, "", "")
	}
}
