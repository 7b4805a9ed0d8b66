//go:build llamacpp

package llamacpp

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gimbal/gimbal/internal/base/xslices"
)

// Built says whether this program has the engine.
const Built = true

// Taking over here lets any program that embeds a node be its own worker. It also keeps the libraries on the main thread.
func init() {
	if os.Getenv(workerVariable) == "" {
		return
	}
	// Ctrl-C reaches the worker too, while the peer still has sessions to finish. The worker ends when its pipe does.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM)
	fmt.Fprintln(os.Stderr, work())
	os.Exit(1)
}

func work() error {
	out, err := takeStdout()
	if err != nil {
		return err
	}
	w := worker{pipe: newPipe(os.Stdin, out)}
	var answer reply
	answer.Library, err = loadLibrary()
	for {
		if err != nil {
			answer.Err, answer.OutOfMemory, answer.Refused = err.Error(), errors.Is(err, errOutOfMemory), errors.Is(err, errNoRoom)
			w.results = nil
		}
		if err := w.pipe.send(answer, w.results); err != nil {
			return err
		}
		var r request
		if err := w.pipe.decoder.Decode(&r); err != nil {
			return err
		}
		w.values, w.results, answer = xslices.Resize(w.values, r.Values), w.results[:0], reply{}
		if err := w.pipe.readValues(w.values); err != nil {
			return err
		}
		err = w.do(r, &answer)
	}
}

// A worker trusts its requests, and cleans up only after a refusal: the peer ends it after any other error.
type worker struct {
	pipe            *pipe
	part            *part
	values, results []float32
}

func (w *worker) do(r request, answer *reply) (err error) {
	p := w.part
	for _, id := range r.Drop {
		p.drop(id)
	}
	switch {
	case r.Load != nil:
		if w.part, err = loadPart(*r.Load); err == nil {
			answer.CannotLearn = w.part.cannotLearn()
		}
	case r.Spans != nil:
		w.results, err = p.forward(r.Spans, w.values, w.results)
	case r.HeadRows > 0:
		w.results, err = p.logits(w.values, w.results)
	case r.Create != nil:
		err = p.create(*r.Create)
	case r.Put != nil:
		p.put(*r.Put, w.values)
	case r.Take != nil:
		w.results = p.take(*r.Take, w.results)
	case r.Learn != nil:
		w.results, err = p.learn(*r.Learn, w.values, w.results)
	case r.Loss != nil:
		w.results, err = p.loss(*r.Loss, w.values, w.results)
	}
	return err
}
