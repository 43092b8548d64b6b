package emulator_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/emulator/emulatortest"
)

func listTables(ctx context.Context, cfg aws.Config) ([]string, error) {
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	out, err := dynamodb.NewFromConfig(cfg).ListTables(ctx, &dynamodb.ListTablesInput{})
	if err != nil {
		return nil, err
	}
	return out.TableNames, nil
}

func TestInjectedErrorsUseEachServiceProtocol(t *testing.T) {
	t.Parallel()
	endpoint := emulatortest.StartEndpoint(t)
	for _, kind := range destination.ListKinds() {
		createWithFault := func(fault emulator.FaultKind) error {
			defer endpoint.InjectFault(emulator.Fault{Kind: fault})()
			_, err := endpoint.CreateDestination(t.Context(), kind, "name")
			return err
		}
		require.ErrorContains(t, createWithFault(emulator.Throttle), "Throttl", kind)
		require.ErrorContains(t, createWithFault(emulator.AccessDenied), "not authorized", kind)
		require.ErrorContains(t, createWithFault(emulator.Outage), "503", kind)
	}
}

func TestHangBlocksUntilFaultIsRemoved(t *testing.T) {
	t.Parallel()
	endpoint := emulatortest.StartEndpoint(t)
	endpoint.InjectFault(emulator.Fault{Kind: emulator.Hang})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := listTables(ctx, endpoint.NewConfig())
	require.ErrorIs(t, err, context.DeadlineExceeded)

	time.AfterFunc(20*time.Millisecond, endpoint.RemoveAllFaults)
	_, err = listTables(t.Context(), endpoint.NewConfig())
	require.NoError(t, err)
}

func TestIgnoreDeadlinesCompletesAnExpiredRequest(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := listTables(ctx, emulatortest.StartEndpoint(t, emulator.Options{IgnoreDeadlines: true}).NewConfig())
	require.NoError(t, err)
}

func TestSameSeedInjectsSameFaults(t *testing.T) {
	t.Parallel()
	recordFailures := func(seed uint64) (failed []bool) {
		endpoint := emulatortest.StartEndpoint(t, emulator.Options{Seed: seed})
		endpoint.InjectFault(emulator.Fault{Kind: emulator.Outage, Service: emulator.DynamoDB, Rate: 0.5})
		endpoint.InjectFault(emulator.Fault{Kind: emulator.Outage, Service: emulator.SQS})
		for range 20 {
			_, err := listTables(t.Context(), endpoint.NewConfig())
			failed = append(failed, err != nil)
		}
		return failed
	}
	first := recordFailures(1)
	assert.Equal(t, first, recordFailures(1))
	assert.NotEqual(t, first, recordFailures(2))
}

func TestObserverReceivesOperationAndAccessKeyID(t *testing.T) {
	t.Parallel()
	endpoint := emulatortest.StartEndpoint(t)
	calls := make(chan emulator.Call, 1)
	endpoint.ObserveCalls(func(call emulator.Call) { calls <- call })
	_, err := listTables(t.Context(), endpoint.NewConfigWithAccessKey("relay"))
	require.NoError(t, err)
	assert.Equal(t, emulator.Call{Service: emulator.DynamoDB, Operation: "ListTables", AccessKeyID: "relay", Body: []byte("{}")}, <-calls)
}

func TestRemoteTablesAreIsolatedAndDeletedOnClose(t *testing.T) {
	t.Parallel()
	database := emulatortest.StartEndpoint(t)
	var endpoints []*emulator.Endpoint
	for range 2 {
		endpoint := emulatortest.StartEndpoint(t, emulator.Options{DynamoDBEndpoint: database.URL})
		_, err := endpoint.CreateTable(t.Context(), emulator.Table{})
		require.NoError(t, err)
		endpoints = append(endpoints, endpoint)
	}
	names, err := listTables(t.Context(), database.NewConfig())
	require.NoError(t, err)
	assert.Len(t, names, 2)

	for _, endpoint := range endpoints {
		require.NoError(t, endpoint.Close())
	}
	names, err = listTables(t.Context(), database.NewConfig())
	require.NoError(t, err)
	assert.Empty(t, names)
}

func TestInvalidDynamoDBEndpointIsReported(t *testing.T) {
	t.Parallel()
	_, err := emulator.StartEndpoint(emulator.Options{DynamoDBEndpoint: "localhost:8000"})
	require.ErrorContains(t, err, `"localhost:8000" is not a URL`)

	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	_, err = emulatortest.StartEndpoint(t, emulator.Options{DynamoDBEndpoint: other.URL}).CreateTable(t.Context(), emulator.Table{})
	require.ErrorContains(t, err, "the remote database returned HTTP 404")
}

func TestUnknownServicesAreRejectedOrForwarded(t *testing.T) {
	t.Parallel()
	postRequest := func(options emulator.Options) string {
		response, err := http.Post(emulatortest.StartEndpoint(t, options).URL, "text/plain", strings.NewReader("Action=DescribeStacks"))
		require.NoError(t, err)
		defer response.Body.Close()
		responseBody, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(responseBody)
	}
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(w, r.Body)
		assert.NoError(t, err)
	})
	assert.Contains(t, postRequest(emulator.Options{}), "UnsupportedLocally")
	assert.Equal(t, "Action=DescribeStacks", postRequest(emulator.Options{FallbackHandler: echo}))
}
