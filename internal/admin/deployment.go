package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/smithy-go/logging"
	"github.com/caarlos0/env/v11"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/admin/doctor"
	"github.com/dynabox/dynabox/internal/awsclient"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
)

// requestTimeout limits one attempt of a request. The SDK has no default.
const requestTimeout = 30 * time.Second

var errNoTable = errors.New("no table is named; add --stack or --table, or set DYNABOX_TABLE")

// Options selects a deployment. Empty fields default to the DYNABOX and AWS environment variables.
type Options struct {
	Stack, Table              string
	Profile, Region, Endpoint string
}

// FormatCommand returns a dynabox command line that selects the same deployment.
func (o Options) FormatCommand(words ...string) string {
	for _, flag := range [][2]string{
		{"--stack", o.Stack}, {"--table", o.Table}, {"--profile", o.Profile}, {"--region", o.Region}, {"--endpoint-url", o.Endpoint},
	} {
		if flag[1] != "" {
			words = append(words, flag[0], flag[1])
		}
	}
	return "dynabox " + display.FormatCommand(words...)
}

// Deployment is a set of outboxes and consumers. It is safe for concurrent use.
type Deployment struct {
	Options
	outputs stackoutput.Stack // without a stack, one outbox that the environment describes
	config  aws.Config
}

// OpenDeployment loads the AWS configuration, and discovers the resources that options selects.
func OpenDeployment(ctx context.Context, options Options) (d *Deployment, err error) {
	d = &Deployment{Options: options}
	if d.config, err = loadConfig(ctx, options); err != nil {
		return nil, err
	}
	if d.Stack+d.Table == "" {
		d.Stack = os.Getenv("DYNABOX_STACK")
	}
	if d.Stack != "" {
		if d.outputs, err = d.readOutputs(ctx); err != nil {
			return nil, err
		}
		if d.Table == "" {
			return d, nil
		}
		if slices.Contains(d.ListOutboxNames(), d.Table) {
			return d.SelectOutbox(d.Table)
		}
		// Table is an outbox of another stack, which publishes to this stack's consumers.
	}
	schema, err := env.ParseAs[table.Schema]()
	if schema.Name = cmp.Or(d.Table, schema.Name); schema.Name != "" {
		d.outputs.Outboxes = []stackoutput.Outbox{{
			Table: stackoutput.Table(schema), Destination: os.Getenv("DYNABOX_DESTINATION"), History: os.Getenv("DYNABOX_HISTORY"),
		}}
	}
	return d, err
}

// OpenStack is [OpenDeployment] with a given AWS configuration. It does not read the environment.
func OpenStack(ctx context.Context, config aws.Config, stackName string) (d *Deployment, err error) {
	d = &Deployment{Options: Options{Stack: stackName}, config: config}
	d.outputs, err = d.readOutputs(ctx)
	return d, err
}

// GetRegion returns the deployment's AWS Region.
func (d *Deployment) GetRegion() string { return d.config.Region }

func loadConfig(ctx context.Context, options Options) (aws.Config, error) {
	if u, err := url.Parse(options.Endpoint); options.Endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return aws.Config{}, fmt.Errorf("--endpoint-url %q is not a URL such as http://127.0.0.1:4566", options.Endpoint)
	}
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithSharedConfigProfile(options.Profile), config.WithRegion(options.Region), config.WithBaseEndpoint(options.Endpoint),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(requestTimeout)), config.WithLogger(logging.Nop{}))
	if err != nil {
		return cfg, fmt.Errorf("%w; check --profile, AWS_PROFILE and ~/.aws/config", err)
	}
	cfg = awsclient.WithConnectionPool(cfg)
	if options.Endpoint != "" {
		cfg.ConfigSources = nil // as in the AWS CLI, the option overrides the per-service endpoint variables
	}
	if cfg.Region == "" {
		return cfg, errors.New("no AWS region is set; add --region, or set AWS_REGION")
	}
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return cfg, fmt.Errorf("no AWS credentials were found; add --profile, run aws sso login, or set AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY (%w)", getRootCause(err))
	}
	return cfg, nil
}

func (d *Deployment) readOutputs(ctx context.Context) (stackoutput.Stack, error) {
	response, err := cloudformation.NewFromConfig(d.config).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &d.Stack})
	if err != nil {
		return stackoutput.Stack{}, fmt.Errorf("stack %s in %s: %w", d.Stack, d.config.Region, err)
	}
	var outputs []stackoutput.Output
	var name string // d.Stack may be an ARN
	var id arn.ARN
	for _, stack := range response.Stacks {
		name = aws.ToString(stack.StackName)
		id, _ = arn.Parse(aws.ToString(stack.StackId)) // an invalid id has no account
		for _, o := range stack.Outputs {
			outputs = append(outputs, stackoutput.Output{
				Key: aws.ToString(o.OutputKey), Description: aws.ToString(o.Description), Value: aws.ToString(o.OutputValue),
			})
		}
	}
	stack, err := stackoutput.ParseOutputs(outputs)
	if stack.Name, stack.Account = name, id.AccountID; err == nil && len(stack.Outboxes)+len(stack.Consumers) == 0 {
		err = fmt.Errorf("stack %s has no dynabox outbox or consumer among its outputs; check --stack, or use --table", d.Stack)
	}
	return stack, err
}

// openAllTables returns the tables of the outboxes and the consumers, by name.
func (d *Deployment) openAllTables(ctx context.Context) (tables map[string]*table.Table, err error) {
	tables = map[string]*table.Table{}
	for _, output := range slices.Concat(
		mapSlice(d.outputs.Outboxes, func(o stackoutput.Outbox) stackoutput.Table { return o.Table }),
		mapSlice(d.outputs.Consumers, func(c stackoutput.Consumer) stackoutput.Table { return c.Table })) {
		if tables[output.Name], err = d.openTable(ctx, output); err != nil {
			return nil, err
		}
	}
	if len(tables) == 0 {
		return nil, errNoTable
	}
	return tables, nil
}

// openTable calls DescribeTable only if output lacks an attribute name.
func (d *Deployment) openTable(ctx context.Context, output stackoutput.Table) (*table.Table, error) {
	schema := output.GetSchema()
	if schema.PartitionKey == "" || schema.SortKey == "" || schema.TTLAttribute == "" {
		actual, err := doctor.DescribeTable(ctx, d.config, schema.Name)
		if err != nil {
			return nil, fmt.Errorf("table %s in %s: %w", schema.Name, d.config.Region, err)
		}
		if !actual.HasStringKeys {
			return nil, fmt.Errorf("table %s cannot be an outbox, which requires a string partition key and a string sort key; check --table", schema.Name)
		}
		schema = actual.CompleteSchema(schema)
	}
	return table.New(dynamodb.NewFromConfig(d.config), schema)
}
