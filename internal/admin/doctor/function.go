package doctor

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/table"
)

type function struct {
	name, arn string
	timeout   time.Duration
}

// variable is an environment variable that a function requires.
type variable struct{ name, expected, defaultValue string }

func listTableVariables(actual Table) []variable {
	defaults, _ := table.Schema{Name: actual.Name}.ResolveDefaults() // a schema with only a name is valid
	return []variable{
		{"DYNABOX_TABLE", actual.Name, ""},
		{"DYNABOX_PARTITION_KEY", actual.PartitionKey, defaults.PartitionKey},
		{"DYNABOX_SORT_KEY", actual.SortKey, defaults.SortKey},
		{"DYNABOX_TTL_ATTRIBUTE", actual.TTLAttribute, defaults.TTLAttribute},
	}
}

// checkFunction returns nil if the function cannot be read. It skips variables whose expected value is "".
func (i *inspection) checkFunction(ctx context.Context, name string, variables ...variable) *function {
	client := lambda.NewFromConfig(i.Config)
	out, err := client.GetFunctionConfiguration(ctx, &lambda.GetFunctionConfigurationInput{FunctionName: &name})
	if i.reportError(err, "function "+name) {
		return nil
	}
	if out.State == types.StateFailed {
		i.reportFault("fix the cause, and deploy it again", "it cannot run: %s", aws.ToString(out.StateReason))
	}
	environment := cmp.Or(out.Environment, new(types.EnvironmentResponse))
	if environment.Error != nil {
		i.addFinding(Unknown, "allow kms:Decrypt on the function's key", "its environment could not be read: %s", aws.ToString(environment.Error.Message))
		variables = nil
	}
	for _, s := range variables {
		if actual := cmp.Or(environment.Variables[s.name], s.defaultValue); s.expected != "" && actual != s.expected {
			if s.name == "DYNABOX_DESTINATION" {
				actual = destination.RedactIfInvalid(actual)
			}
			i.reportFault("set the function's "+s.name+" to "+s.expected, "its %s is %s, not %s", s.name, cmp.Or(actual, "unset"), s.expected)
		}
	}
	fn := &function{name, aws.ToString(out.FunctionArn), time.Duration(aws.ToInt32(out.Timeout)) * time.Second}
	limit, err := client.GetFunctionConcurrency(ctx, &lambda.GetFunctionConcurrencyInput{FunctionName: out.FunctionName})
	if !i.reportError(err, "its concurrency") && limit.ReservedConcurrentExecutions != nil && *limit.ReservedConcurrentExecutions == 0 {
		i.reportFault(i.formatAWSCommand("lambda", "delete-function-concurrency", "--function-name", name), "its reserved concurrency is 0, so it never runs")
	}
	i.reportOK("%s can run", name)
	return fn
}

// matchesARN reports whether an ARN is the function's, or that of one of its versions or aliases.
func (f *function) matchesARN(arn string) bool {
	return arn == f.arn || strings.HasPrefix(arn, f.arn+":")
}
