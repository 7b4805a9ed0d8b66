package text

import (
	"errors"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// ErrTooLong is the error of CheckLength.
var ErrTooLong = errors.New("the text has too many tokens")

// CheckLength refuses a text that has well over so many tokens. Tokenizing takes tens of times a text's size in memory,
// so this counts piece by piece, and stops when it knows. A text that passes may still be a little too long.
func (c *Codec) CheckLength(text origin.Text, tokens int) error {
	const (
		pieceBytes = 64 << 10
		cutTokens  = 64 // more than cutting a word or a marker adds
	)
	for text.Len() > pieceBytes {
		end := pieceBytes
		for end > pieceBytes-utf8.UTFMax && !utf8.RuneStart(text.String()[end]) {
			end--
		}
		ids, err := c.EncodeLayout(text.Slice(0, end))
		if err != nil {
			return err
		}
		if tokens -= len(ids) - cutTokens; tokens < 0 {
			return ErrTooLong
		}
		text = text.From(end)
	}
	return nil
}
