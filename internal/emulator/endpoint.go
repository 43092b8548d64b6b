// Package emulator emulates DynamoDB, DynamoDB Streams, EventBridge, SQS and SNS on one HTTP endpoint, with fault
// injection. A request that it cannot emulate accurately fails with the error code UnsupportedLocally.
package emulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/middleware"

	"github.com/dynabox/dynabox/internal/emulator/dynamo"
	"github.com/dynabox/dynabox/internal/emulator/messaging"
	"github.com/dynabox/dynabox/internal/emulator/wire"
)

// The Region and account ID of every emulated resource.
const (
	Region  = wire.Region
	Account = wire.Account
)

// Credential is the dummy access key ID and secret of NewConfig and GetEnvironment. The endpoint does not verify signatures.
const Credential = "local"

// Options configure an endpoint. The zero value is ready to use.
type Options struct {
	// ListenAddress is the address to listen on. The default is a free port on 127.0.0.1.
	ListenAddress string
	// DynamoDBEndpoint is the URL of a remote database that replaces the in-memory one. The default is
	// $DYNAMODB_ENDPOINT. Table names get a unique prefix that is hidden from clients, and Close deletes the tables.
	DynamoDBEndpoint string
	// DynamoDBLatency is the minimum duration of each DynamoDB call. A transaction locks its items until it completes:
	// another transaction on one of them is cancelled with TransactionConflict, and a PutItem, UpdateItem or DeleteItem
	// fails with TransactionConflictException. Concurrent calls can also conflict at the default of 0.
	// With DynamoDBEndpoint, conflict detection is left to the remote database.
	DynamoDBLatency time.Duration
	// IgnoreDeadlines makes the clients of NewConfig complete each call even if its context ends, so that a slow
	// machine triggers no timeout in the code under test. Do not combine it with Hang or long polling.
	IgnoreDeadlines bool
	// Seed seeds the random selection of calls for each Fault with a Rate.
	Seed uint64
	// Now is the clock for request tokens, stream records, visibility and deduplication. The default is time.Now.
	Now func() time.Time
	// FallbackHandler handles requests for services that are not emulated, bypassing observers and faults.
	// By default such requests are rejected.
	FallbackHandler http.Handler
}

// Endpoint is a running emulator. Its tables, queues and faults are isolated from those of other endpoints.
type Endpoint struct {
	// URL is the base URL of all services.
	URL string

	server           *http.Server
	transport        *http.Transport
	apiOptions       []func(*middleware.Stack) error
	dynamo           *dynamo.Service
	brokers          *messaging.Brokers
	handlers         map[Service]wire.Handler
	fallbackHandler  http.Handler
	faults           *faultInjector
	callObservers    observerList[Call]
	publishObservers observerList[Publication]

	inFlightCalls sync.RWMutex // read-locked by each call in progress
	isClosed      bool
	closeOnce     func() error
}

// StartEndpoint starts an endpoint that accepts requests immediately.
func StartEndpoint(options Options) (*Endpoint, error) {
	databaseURL := cmp.Or(options.DynamoDBEndpoint, os.Getenv("DYNAMODB_ENDPOINT"))
	if parsed, err := url.Parse(databaseURL); databaseURL != "" && (err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https")) {
		return nil, fmt.Errorf("the DynamoDB endpoint %q is not a URL such as http://127.0.0.1:8000", databaseURL)
	}
	listener, err := net.Listen("tcp", cmp.Or(options.ListenAddress, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("start the local endpoint: %w", err)
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	e := &Endpoint{
		URL:             "http://" + listener.Addr().String(),
		transport:       &http.Transport{MaxIdleConnsPerHost: 256},
		dynamo:          dynamo.NewService(databaseURL, options.Now, options.DynamoDBLatency),
		fallbackHandler: options.FallbackHandler,
		faults:          newFaultInjector(options.Seed),
	}
	if options.IgnoreDeadlines {
		e.apiOptions = []func(*middleware.Stack) error{removeDeadline}
	}
	e.brokers = messaging.NewBrokers(e.URL, options.Now, e.publishObservers.notifyObservers)
	e.handlers = map[Service]wire.Handler{
		EventBridge:   e.brokers.NewBusHandler(),
		EventBridgeV2: e.brokers.NewBusV2Handler(),
		SQS:           e.brokers.NewSQSHandler(),
		SNS:           e.brokers.NewSNSHandler(),
		DynamoDB:      e.dynamo.HandleDynamoDB,
		Streams:       e.dynamo.HandleStreams,
	}
	e.server = &http.Server{Handler: http.HandlerFunc(e.serveHTTP), ReadHeaderTimeout: time.Minute}
	e.closeOnce = sync.OnceValue(e.stopServer)
	go e.server.Serve(listener) //nolint:errcheck // Serve returns ErrServerClosed on Close; any other error surfaces as failed requests.
	return e, nil
}

// NewConfig returns an SDK configuration with the default attempt count and a backoff of milliseconds.
func (e *Endpoint) NewConfig() aws.Config { return e.NewConfigWithAccessKey(Credential) }

// NewConfigWithAccessKey is NewConfig with accessKeyID, which lets observers and faults distinguish clients.
func (e *Endpoint) NewConfigWithAccessKey(accessKeyID string) aws.Config {
	return aws.Config{
		Region:       Region,
		BaseEndpoint: aws.String(e.URL),
		Credentials:  credentials.NewStaticCredentialsProvider(accessKeyID, Credential, ""),
		HTTPClient:   &http.Client{Transport: e.transport},
		APIOptions:   e.apiOptions,
		Retryer: func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.RateLimiter = ratelimit.None
				o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
					return time.Duration(attempt) * time.Millisecond, nil
				})
			})
		},
	}
}

func removeDeadline(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("RemoveDeadline",
		func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			return next.HandleInitialize(context.WithoutCancel(ctx), in)
		}), middleware.Before)
}

// GetEnvironment returns the KEY=value pairs that point an AWS SDK or the AWS CLI at the endpoint.
func (e *Endpoint) GetEnvironment() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + e.URL,
		"AWS_REGION=" + Region,
		// AWS CLI version 1 reads this variable. With a real Region it sends SQS requests to AWS regardless of the endpoint.
		"AWS_DEFAULT_REGION=local",
		"AWS_ACCESS_KEY_ID=" + Credential,
		"AWS_SECRET_ACCESS_KEY=" + Credential,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Close stops the endpoint and deletes its tables. It is idempotent.
func (e *Endpoint) Close() error { return e.closeOnce() }

func (e *Endpoint) stopServer() error {
	err := e.server.Close()
	e.transport.CloseIdleConnections()
	e.inFlightCalls.Lock() // waits for an in-flight CreateTable, so that its table is deleted too
	defer e.inFlightCalls.Unlock()
	e.isClosed = true
	return errors.Join(err, e.dynamo.Close())
}
