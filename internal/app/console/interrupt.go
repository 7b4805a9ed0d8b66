package console

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// stepKey is where Main's context keeps the cancel of the step that is Interruptible.
type stepKey struct{}

// watchSignals returns a context that ends at Ctrl-C or SIGTERM. After that, a signal ends the process.
func watchSignals() (context.Context, context.CancelFunc) {
	var step atomic.Pointer[context.CancelFunc]
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), stepKey{}, &step))
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case received := <-signals:
				if cancelStep := step.Swap(nil); cancelStep != nil && received == os.Interrupt {
					(*cancelStep)()
				} else {
					cancel()
				}
			}
		}
	}()
	return ctx, cancel
}

// Interruptible has the next Ctrl-C end only the context that it returns, and not Main's, until done is called.
func Interruptible(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	step, ok := ctx.Value(stepKey{}).(*atomic.Pointer[context.CancelFunc])
	if !ok {
		return ctx, cancel
	}
	step.Store(&cancel)
	return ctx, func() { step.Store(nil); cancel() }
}
