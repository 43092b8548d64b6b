package awsclient

import (
	"encoding/json/jsontext"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"
)

// fixedResponseClient answers every request with its text, without a network.
type fixedResponseClient string

func (body fixedResponseClient) Do(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(string(body)))}, nil
}

// A response that readBatchGetResponse accepts must have the same items for the SDK, and no unprocessed key.
func FuzzReadBatchGetResponse(f *testing.F) {
	f.Add(`{"Responses":{"outbox":[{"pk":{"S":"\u00e9"},"l":{"L":[{"N":"1"},{"B":"AA=="}]}},{}],"other":[]},"UnprocessedKeys":{}}`)
	f.Add(`{"Responses":{"outbox":[]},"UnprocessedKeys":{"outbox":{"Keys":[{"pk":{"S":"a"}}]}}}`)
	f.Add(`{}`)
	f.Fuzz(func(t *testing.T, body string) {
		actual, isValid := readBatchGetResponse([]byte(body))
		canonical := jsontext.Value(body)
		if !isValid || canonical.Format(jsontext.PreserveRawStrings(false)) != nil { // AWS escapes no letter
			return
		}
		client := dynamodb.New(dynamodb.Options{
			Region: "local", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: fixedResponseClient(canonical), Retryer: aws.NopRetryer{},
		})
		expected, err := client.BatchGetItem(t.Context(), &dynamodb.BatchGetItemInput{
			RequestItems: map[string]types.KeysAndAttributes{"outbox": {Keys: []item{{}}}},
		})
		if err != nil { // it also decodes members that readBatchGetResponse ignores
			require.Contains(t, string(canonical), "ConsumedCapacity", err)
			return
		}
		require.Empty(t, expected.UnprocessedKeys)
		require.Equal(t, listTableItems(expected), listTableItems(actual))
	})
}

// listTableItems omits tables without items, for which the SDK's list can be nil or missing.
func listTableItems(out *dynamodb.BatchGetItemOutput) map[string][]item {
	itemsByTable := map[string][]item{}
	for tableName, items := range out.Responses {
		if len(items) > 0 {
			itemsByTable[tableName] = items
		}
	}
	return itemsByTable
}
