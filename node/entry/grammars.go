package entry

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// grammars compiles requests' grammars against the model's vocabulary, which it builds when the first one comes.
type grammars struct {
	vocabulary func() (*grammar.Vocabulary, error)
	log        *slog.Logger
}

func newGrammars(readCodec func() (*text.Codec, error), size int, log *slog.Logger) *grammars {
	return &grammars{log: log, vocabulary: sync.OnceValues(func() (*grammar.Vocabulary, error) {
		codec, err := readCodec()
		if err != nil {
			return nil, err
		}
		return grammar.NewVocabulary(codec, size), nil
	})}
}

func (g *grammars) newMatcher(request query.Request, answered []int32) (*grammar.Matcher, error) {
	vocabulary, err := g.vocabulary()
	if err != nil {
		g.log.Warn("cannot enforce grammars", "error", err)
		return nil, wire.Refuse(wire.Unavailable, "the entry cannot read its tokenizer")
	}
	matcher, err := grammar.NewMatcher(request.Grammar, vocabulary, request.Stops, answered)
	if err != nil {
		return nil, wire.Refuse(wire.Invalid, "%v", err)
	}
	return matcher, nil
}

// refuseGrammar marks the errors that are the request's fault.
func refuseGrammar(err error) error {
	if errors.Is(err, sample.ErrNoToken) || errors.Is(err, grammar.ErrTooMuchWork) {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	return err
}
