package cli

import (
	"context"
	"errors"
)

// exitOnInterrupt ends the process at Ctrl-C or SIGTERM, until the result is called. It is for a command that changes
// nothing and reads files, since neither a read of standard input nor a parser obeys a context.
func exitOnInterrupt(ctx context.Context, code int) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		exit(exitError{code: code, cause: errors.New("interrupted before it had finished")})
	})
}
