package gateway

import (
	"context"
	"crypto/rand"
	"net/http"

	"github.com/gimbal/gimbal/internal/app/httpserver"
)

type blockKind int

const (
	thoughtBlock blockKind = iota
	textBlock
	callBlock
)

// A block is a run of reasoning or of words, or one call. /v1/responses and /v1/messages both reply with a list of them.
type block struct {
	kind  blockKind
	index int
	id    string
	call  call // without its arguments
	text  []byte
	cut   bool // short
}

// A blockShape is one of those endpoints' forms of reply. It sends its events whether or not anyone streams them.
type blockShape interface {
	begin(send sender)
	open(send sender, b *block)
	extend(send sender, b *block, piece string)
	shut(send sender, b *block)
	// end returns the reply that is not streamed.
	end(send sender, last delta, used usage) object
	fail(send sender, err *httpserver.Error)
}

type sender func(kind string, event object)

// A blockWriter cuts an answer into blocks.
type blockWriter struct {
	shape   blockShape
	send    sender
	current *block
	count   int
}

func (w *blockWriter) add(kind blockKind, c call, piece string) {
	if piece == "" && c.name == "" {
		return
	}
	if w.current == nil || w.current.kind != kind || c.name != "" {
		w.shut(false)
		w.current = &block{kind: kind, index: w.count, id: rand.Text(), call: c}
		w.count++
		w.shape.open(w.send, w.current)
	}
	if w.current.text = append(w.current.text, piece...); piece != "" {
		w.shape.extend(w.send, w.current, piece)
	}
}

func (w *blockWriter) shut(cut bool) {
	if w.current != nil {
		w.current.cut = cut
		w.shape.shut(w.send, w.current)
	}
}

// replyInBlocks answers a job that has one choice.
func (g *gateway) replyInBlocks(ctx context.Context, w http.ResponseWriter, j *job, shape blockShape) *httpserver.Error {
	out, sent := &events{w: w}, 0
	var failed error
	blocks := &blockWriter{shape: shape, send: func(kind string, event object) {
		if event["type"] = kind; j.stream && failed == nil {
			if j.numbered {
				event["sequence_number"] = sent
			}
			sent, failed = sent+1, out.sendNamed(kind, event)
		}
	}}
	stop := out.keepAlive(ctx, g.keepAlive)
	var last delta
	used, err := g.run(ctx, j, func(_ int, d delta) error {
		if last = d; d.first {
			shape.begin(blocks.send)
		}
		blocks.add(thoughtBlock, call{}, string(d.reasoning))
		blocks.add(textBlock, call{}, string(d.text))
		for _, c := range d.calls {
			blocks.add(callBlock, c, c.arguments)
		}
		return failed
	})
	switch stop(); {
	case err != nil && !out.begun:
		return ringError(err)
	case err != nil:
		shape.fail(blocks.send, ringError(err))
	default:
		blocks.shut(last.finish == "length")
		if reply := shape.end(blocks.send, last, used); !j.stream {
			if last.trip != nil {
				reply["gimbal"] = last.trip
			}
			httpserver.WriteJSON(w, http.StatusOK, reply)
		}
	}
	return nil
}
