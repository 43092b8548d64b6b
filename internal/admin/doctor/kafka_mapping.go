package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
)

// checkKafkaMapping lists by function, because a self-managed cluster has no ARN.
func (i *inspection) checkKafkaMapping(ctx context.Context, fn *function, c stackoutput.Consumer, topic destination.Address) {
	i.beginCheck("Kafka mapping")
	mappings, ok := i.queryMappings(ctx, &lambda.ListEventSourceMappingsInput{FunctionName: &fn.name})
	if !ok {
		return
	}
	redeploy := "deploy the consumer again, then " + i.formatReplayCommand(c)
	mappings = slices.DeleteFunc(mappings, func(m mapping) bool { return !pollsTopic(m, topic) })
	m := i.checkMapping(fn, mappings, "a record that fails is lost to this consumer")
	if m == nil {
		i.reportFault(redeploy, "no mapping connects topic %s of the destination's cluster to %s", topic.Name, fn.name)
		return
	}
	i.checkStartingPosition(*m, redeploy, "so it misses the records of a partition that has no committed offset")
	i.checkNoDiscardLimits(*m, "records")
	i.checkKafkaFilter(*m, c)
	i.checkLastResult(*m, "check that Lambda can reach the brokers and authenticate, that the role may read the topic and the group, and read the function's log")
	i.reportOK("it is enabled, on topic %s from TRIM_HORIZON, passes every source, reports batch item failures, and has no retry or age limit", topic.Name)
}

// pollsTopic compares brokers only for a self-managed cluster. An MSK mapping names its cluster by ARN, and the address does not.
func pollsTopic(m mapping, topic destination.Address) bool {
	return slices.Contains(m.Topics, topic.Name) && (m.SelfManagedEventSource == nil ||
		slices.ContainsFunc(m.SelfManagedEventSource.Endpoints[string(types.EndPointTypeKafkaBootstrapServers)], func(broker string) bool {
			return slices.Contains(topic.Cluster.Brokers, strings.ToLower(broker))
		}))
}

// checkKafkaFilter evaluates the patterns on a sample record of each handled type.
func (i *inspection) checkKafkaFilter(m mapping, c stackoutput.Consumer) {
	if m.KMSKeyArn != nil {
		i.reportSkipped("its filter is encrypted, and was not checked")
		return
	}
	if !hasFilter(m) {
		return // the consumer ignores the records that it does not subscribe to
	}
	var sourceNames []string
	for _, source := range c.Sources {
		sourceNames = append(sourceNames, source.Name)
	}
	pattern := marshalJSON(map[string]map[string][]string{"value": {"source": sourceNames}})
	fix := i.formatMappingUpdate(m, "--filter-criteria", marshalJSON(types.FilterCriteria{Filters: []types.Filter{{Pattern: &pattern}}})) + ", then " + i.formatReplayCommand(c)
	for _, source := range c.Sources {
		for _, eventType := range source.Types {
			record := marshalJSON(map[string]map[string]string{"value": {"source": source.Name, "type": eventType}})
			if isMatch, err := matchFilters(m.FilterCriteria.Filters, record); err != nil {
				i.addFinding(Unknown, fix, "its filter could not be evaluated: %s", err)
				return
			} else if !isMatch {
				i.reportFault(fix, "its filter drops %s from %s", eventType, source.Name)
			}
		}
	}
}
