package tokenizer

import (
	"strconv"
	"strings"
)

// Piece returns the bytes that a token stands for, which may be part of a
// character. An id that the tokenizer lacks has none.
func (t *Tokenizer) Piece(id int32) string {
	if id < 0 || int(id) >= len(t.pieces) {
		return ""
	}
	return t.pieces[id]
}

// Size is one more than the highest id.
func (t *Tokenizer) Size() int { return len(t.pieces) }

// IsSpecial reports whether a token is a control mark, and not text.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.special[id] }

// IsMarker reports whether a word is a token that only a template or a raw prompt may write.
func (t *Tokenizer) IsMarker(word string) bool {
	if len(word) > maxAddedTokenBytes {
		return false
	}
	id, ok := t.added[word]
	return ok && t.model.markers[id]
}

// StripsSpace reports whether decoded text loses one leading space, which encoding added.
func (t *Tokenizer) StripsSpace() bool { return t.stripsSpace }

func (t *Tokenizer) setPiece(id int32, piece string) {
	if missing := int(id) + 1 - len(t.pieces); missing > 0 {
		t.pieces = append(t.pieces, make([]string, missing)...)
	}
	t.pieces[id] = piece
}

// loadDecoder decodes each token once, so that decoding a text is concatenation.
func (t *Tokenizer) loadDecoder(steps []component) error {
	if len(steps) == 0 {
		return unsupported("the decoder", "null")
	}
	fused := false
	for _, step := range steps {
		switch {
		case step.Type == "Fuse":
			fused = true
		case step.Type == "Strip" && fused && step.Content == " " && step.Start <= 1 && step.Stop == 0:
			t.stripsSpace = step.Start == 1
		case fused:
			return unsupported("after Fuse, the decoder", step.Type)
		case step.Type == "ByteLevel":
			t.edits = append(t.edits, unspeller())
		case step.Type == "ByteFallback":
			t.edits = append(t.edits, fallbackByte)
		case step.Type == "Replace" && step.Pattern.String != "" && len(step.Content) <= len(step.Pattern.String):
			t.edits = append(t.edits, func(s string) string { return strings.ReplaceAll(s, step.Pattern.String, step.Content) })
		case step.Type == "Metaspace" && step.Replacement != "":
			t.edits = append(t.edits, func(s string) string { return strings.ReplaceAll(s, step.Replacement, " ") })
			t.stripsSpace = step.scheme() != "never"
		default:
			return unsupported("the decoder", step.Type)
		}
	}
	for token, id := range t.model.vocab {
		t.setPiece(id, t.decodeToken(token))
	}
	return nil
}

func (t *Tokenizer) decodeToken(token string) string {
	for _, edit := range t.edits {
		token = edit(token)
	}
	return token
}

// unspeller undoes byteAlphabet. A token with other characters stands for itself.
func unspeller() func(string) string {
	bytes := make(map[rune]byte, 256)
	for b, r := range byteAlphabet() {
		bytes[r] = byte(b)
	}
	return func(token string) string {
		piece := make([]byte, 0, 32)
		for _, r := range token {
			b, ok := bytes[r]
			if !ok {
				return token
			}
			piece = append(piece, b)
		}
		return string(piece)
	}
}

func fallbackByte(token string) string {
	if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return token
}
