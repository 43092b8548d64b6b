package dynamo

import (
	"sync"
	"time"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const (
	maxTokenLength = 36
	tokenLifetime  = 10 * time.Minute
)

// tokenCache implements ClientRequestToken idempotency. Request is a request or its digest.
type tokenCache[Request any] struct {
	now      func() time.Time
	areEqual func(a, b Request) bool

	mu         sync.Mutex
	inProgress map[string]chan struct{} // by token; closed when the attempt ends
	requests   wire.ExpiringMap[string, Request]
}

func newTokenCache[Request any](now func() time.Time, areEqual func(a, b Request) bool) *tokenCache[Request] {
	return &tokenCache[Request]{now: now, areEqual: areEqual, inProgress: map[string]chan struct{}{}, requests: wire.ExpiringMap[string, Request]{TTL: tokenLifetime}}
}

// executeOnce calls execute unless a request with the same token succeeded within tokenLifetime. A retry waits
// for the attempt in progress; requests with different tokens run concurrently.
func (c *tokenCache[Request]) executeOnce(token string, request Request, execute func() error) error {
	if len(token) > maxTokenLength {
		return wire.NewValidationError("ClientRequestToken must have length less than or equal to %d", maxTokenLength)
	}
	if token == "" {
		return execute()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for done := c.inProgress[token]; done != nil; done = c.inProgress[token] {
		c.runUnlocked(func() { <-done })
	}
	if original, ok := c.requests.Get(token, c.now()); ok {
		if !c.areEqual(original, request) {
			return wire.Errorf("IdempotentParameterMismatchException", "ClientRequestToken was already used for a different request")
		}
		return nil
	}
	done := make(chan struct{})
	c.inProgress[token] = done
	defer close(done)
	defer delete(c.inProgress, token)
	var err error
	if c.runUnlocked(func() { err = execute() }); err == nil {
		c.requests.Put(token, request, c.now())
	}
	return err
}

func (c *tokenCache[Request]) runUnlocked(run func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	run()
}
