// Sweeper is the scheduled Lambda function that publishes the events that remain pending, and parks those that cannot be sent.
package main

import (
	"github.com/aws/aws-lambda-go/lambda"

	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/relay/function"
)

func main() {
	function.Start(func(r *relay.Relay) lambda.Handler { return relay.Sweeper{Relay: r} })
}
