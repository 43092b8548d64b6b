package mapping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/dynabox/dynabox/internal/emulator/pattern"
)

const defaultStreamBatchSize = 100

// StreamOptions are the settings of a mapping that starts at TRIM_HORIZON and has no retry limit.
type StreamOptions struct {
	// Filters are event patterns. A record must match at least one, unless the list is empty.
	Filters []string
	// BatchSize defaults to 100.
	BatchSize int
	// MaxRecordAge is the age after which a record is discarded. Zero means unlimited.
	MaxRecordAge time.Duration
	// ReportBatchItemFailures must be set, or the function's list of failures is ignored.
	ReportBatchItemFailures bool
	// BisectOnError halves a batch after a function error.
	BisectOnError bool
	// IsExpiry, if set, selects the records that get TTL's userIdentity. The emulator itself expires no item.
	IsExpiry func(eventID string) bool
	// Timeout is the function timeout. It defaults to 30 seconds.
	Timeout time.Duration
	// Now is the clock for MaxRecordAge. It defaults to time.Now.
	Now func() time.Time
}

// Stream maps a DynamoDB stream to a function.
type Stream struct {
	client        *dynamodbstreams.Client
	arn           string
	invoker       invoker
	options       StreamOptions
	matchesFilter pattern.Pattern

	mu     sync.Mutex
	shards map[string]*shard
}

type shard struct {
	id                 string
	lastSequenceNumber *string  // of the last record read
	isExhausted        bool     // closed, and read to its end
	backlog            []record // records that matched the filter and are not finished
	retryCount         int      // the length of the failed batch at the start of backlog
}

func (sh *shard) isFinished() bool { return sh.isExhausted && len(sh.backlog) == 0 }

// NewStream returns a mapping that has read nothing yet.
func NewStream(cfg aws.Config, streamARN string, function Function, options StreamOptions) (*Stream, error) {
	var filters []pattern.Pattern
	for _, text := range options.Filters {
		filter, err := pattern.Compile(text)
		if err != nil {
			return nil, fmt.Errorf("stream filter: %w", err)
		}
		filters = append(filters, filter)
	}
	matchesFilter := pattern.MatchAny(filters)
	if len(filters) == 0 {
		matchesFilter = pattern.MatchAll(filters)
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	options.BatchSize = cmp.Or(options.BatchSize, defaultStreamBatchSize)
	return &Stream{
		client: dynamodbstreams.NewFromConfig(cfg), arn: streamARN, options: options, matchesFilter: matchesFilter,
		invoker: invoker{function, options.Timeout, options.ReportBatchItemFailures}, shards: map[string]*shard{},
	}, nil
}

// CountBacklog returns how many records have been read and are not finished.
func (s *Stream) CountBacklog() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for _, sh := range s.shards {
		count += len(sh.backlog)
	}
	return count
}

// IsRetrying reports whether a failed batch blocks a shard.
func (s *Stream) IsRetrying() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(s.shards)), func(sh *shard) bool { return sh.retryCount > 0 })
}

// PollOnce invokes the function at most once for each shard. Filtered and discarded records count as finished.
func (s *Stream) PollOnce(ctx context.Context) (finishedCount int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	descriptions, err := s.listShards(ctx)
	if err != nil {
		return 0, err
	}
	for _, description := range descriptions { // register all shards first, since a child may be listed before its parent
		if id := aws.ToString(description.ShardId); s.shards[id] == nil {
			s.shards[id] = &shard{id: id}
		}
	}
	var errs []error
	for _, description := range descriptions {
		if parent := s.shards[aws.ToString(description.ParentShardId)]; parent != nil && !parent.isFinished() {
			continue
		}
		n, err := s.pollShard(ctx, s.shards[aws.ToString(description.ShardId)])
		finishedCount, errs = finishedCount+n, append(errs, err)
	}
	return finishedCount, errors.Join(errs...)
}

func (s *Stream) listShards(ctx context.Context) (shards []types.Shard, err error) {
	for input := (&dynamodbstreams.DescribeStreamInput{StreamArn: &s.arn}); ; {
		out, err := s.client.DescribeStream(ctx, input)
		if err != nil {
			return nil, err
		}
		shards = append(shards, out.StreamDescription.Shards...)
		if input.ExclusiveStartShardId = out.StreamDescription.LastEvaluatedShardId; input.ExclusiveStartShardId == nil {
			return shards, nil
		}
	}
}

func (s *Stream) pollShard(ctx context.Context, sh *shard) (finishedCount int, err error) {
	// A failed batch blocks its shard, and is retried without new records.
	for hasMore := sh.retryCount == 0; hasMore && !sh.isExhausted && len(limitBatch(sh.backlog, s.options.BatchSize-1)) == len(sh.backlog); {
		var filteredCount int
		if filteredCount, hasMore, err = s.readPage(ctx, sh); err != nil {
			return finishedCount, err
		}
		finishedCount += filteredCount
	}
	candidates := limitBatch(sh.backlog, cmp.Or(sh.retryCount, s.options.BatchSize))
	batch := slices.DeleteFunc(slices.Clone(candidates), func(r record) bool {
		return s.options.MaxRecordAge > 0 && s.options.Now().Sub(r.createdAt) > s.options.MaxRecordAge
	})
	var retry []record
	if len(batch) > 0 {
		var failed []int
		if failed, err = s.invoker.invokeBatch(ctx, batch); err != nil {
			retry = batch
		} else if len(failed) > 0 {
			retry = batch[failed[0]:] // the lowest failure is the checkpoint
		}
	}
	sh.backlog, sh.retryCount = slices.Concat(retry, sh.backlog[len(candidates):]), len(retry)
	if err != nil && s.options.BisectOnError && len(retry) > 1 {
		sh.retryCount = (len(retry) + 1) / 2
	}
	return finishedCount + len(candidates) - len(retry), err
}

// readPage reads one page. It requests a new iterator each time, because moto's iterators return incorrect results
// after a canceled transaction.
func (s *Stream) readPage(ctx context.Context, sh *shard) (filteredCount int, hasMore bool, err error) {
	input := &dynamodbstreams.GetShardIteratorInput{StreamArn: &s.arn, ShardId: &sh.id, ShardIteratorType: types.ShardIteratorTypeTrimHorizon}
	if sh.lastSequenceNumber != nil {
		input.ShardIteratorType, input.SequenceNumber = types.ShardIteratorTypeAfterSequenceNumber, sh.lastSequenceNumber
	}
	iterator, err := s.client.GetShardIterator(ctx, input)
	if _, trimmed := errors.AsType[*types.TrimmedDataAccessException](err); trimmed && sh.lastSequenceNumber != nil {
		sh.lastSequenceNumber = nil
		return 0, true, nil
	}
	if err != nil {
		return 0, false, err
	}
	page, err := s.client.GetRecords(ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: iterator.ShardIterator})
	if err != nil {
		return 0, false, err
	}
	for _, streamRecord := range page.Records {
		if s.options.IsExpiry != nil && s.options.IsExpiry(aws.ToString(streamRecord.EventID)) {
			streamRecord.UserIdentity = &types.Identity{Type: new("Service"), PrincipalId: new("dynamodb.amazonaws.com")}
		}
		r, err := encodeStreamRecord(s.arn, streamRecord)
		if err != nil {
			return 0, false, err
		}
		if sh.lastSequenceNumber = &r.id; s.matchesFilter(r.json) {
			sh.backlog = append(sh.backlog, r)
		} else {
			filteredCount++
		}
	}
	sh.isExhausted = page.NextShardIterator == nil
	return filteredCount, len(page.Records) > 0, nil
}
