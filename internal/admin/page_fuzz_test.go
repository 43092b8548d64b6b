package admin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/emulator/dynamo"
	"github.com/dynabox/dynabox/internal/table"
)

// A continuation token must be a usage error, or a key that DynamoDB accepts.
func FuzzDecodeContinuationToken(f *testing.F) {
	for _, content := range []string{"", "a#%23", "\xff", strings.Repeat("a", 1024), strings.Repeat("a", 1025)} {
		f.Add(content)
	}
	client, err := dynamo.NewClient(dynamo.ClientOptions{TableName: "outbox", PartitionKey: "pk", SortKey: "sk"})
	require.NoError(f, err)
	outbox, err := table.New(client, table.Schema{Name: "outbox"})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, content string) {
		for _, token := range []string{content, encodeToken(content)} {
			_, err := readPage(token, nil, func(request table.PageRequest) (table.Page[table.FailureEntry], error) {
				return outbox.QueryFailurePage(t.Context(), "mail", 0, request)
			})
			if err != nil {
				require.ErrorAs(t, err, new(UsageError))
			}
		}
		if sortKey, err := decodeToken(encodeToken(content)); err == nil {
			require.Equal(t, content, sortKey)
		}
	})
}
