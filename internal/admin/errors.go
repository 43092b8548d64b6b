package admin

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/smithy-go"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/awsclient"
)

// UsageError reports an invalid option value or combination of options.
type UsageError string

func (e UsageError) Error() string { return string(e) }

func newEmptyRangeError(start, end time.Time) error {
	return UsageError(fmt.Sprintf("the start, %s, is not before the end, %s", display.FormatTime(start), display.FormatTime(end)))
}

// DescribeError formats err as one line: the operation, the cause and the next step.
func (o Options) DescribeError(err error) string {
	text := err.Error()
	if operationErr, ok := errors.AsType[*smithy.OperationError](err); ok {
		text = strings.Replace(text, operationErr.Error(), o.describeOperationError(operationErr), 1)
	}
	return strings.ReplaceAll(text, "\n", "; ")
}

func (o Options) describeOperationError(err *smithy.OperationError) string {
	operation := err.Service() + " " + err.Operation()
	apiErr, hasResponse := errors.AsType[smithy.APIError](err)
	if !hasResponse {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			return fmt.Sprintf("%s got no response from %s (%s); check the network, --region, --endpoint-url and AWS_ENDPOINT_URL",
				operation, urlErr.URL, getRootCause(urlErr))
		}
		return fmt.Sprintf("%s failed: %s", operation, getRootCause(err))
	}
	code, message := apiErr.ErrorCode(), strings.TrimSuffix(apiErr.ErrorMessage(), ".")
	containsAny := func(parts ...string) bool { return awsclient.ContainsAny(code+": "+message, parts...) }
	switch {
	case containsAny("ExpiredToken", "UnrecognizedClient", "InvalidClientTokenId", "InvalidSignature", "SignatureDoesNotMatch"):
		return fmt.Sprintf("AWS did not accept the credentials (%s); log in again, or choose another --profile", message)
	case containsAny("AccessDenied", "AuthorizationError", "NotAuthorized"):
		return fmt.Sprintf("%s was denied (%s); allow that call, or choose another --profile", operation, message)
	case containsAny("ResourceNotFound") && err.Service() == "DynamoDB":
		return "the table does not exist; check --table or DYNABOX_TABLE, --region and --profile"
	case containsAny("does not exist") && err.Service() == "CloudFormation":
		return "the stack does not exist; check --stack, --region and --profile"
	case containsAny("NonExistentQueue", "QueueDoesNotExist"):
		return "the queue does not exist; check its name, --region and --profile"
	case containsAny("key element", "key schema", "the key") && err.Service() == "DynamoDB":
		return fmt.Sprintf("the table's key attributes differ from the configured ones (%s); run %s", message, o.FormatCommand("doctor"))
	case containsAny("Throttl", "ThroughputExceeded", "LimitExceeded"):
		return operation + " is being throttled; try again, or raise the capacity"
	}
	return fmt.Sprintf("%s failed (%s: %s)", operation, code, message)
}

func getRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
