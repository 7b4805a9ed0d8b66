package template

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind int

const (
	endToken tokenKind = iota
	textToken
	nameToken
	stringToken
	numberToken
	symbolToken // operators, brackets and the delimiters of tags
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart  = regexp.MustCompile(`\{[{%#]`)
	namePart  = regexp.MustCompile(`^[A-Za-z_]\w*`)
	numeral   = regexp.MustCompile(`^\d+(\.\d+)?([eE][-+]?\d+)?`)
	operators = regexp.MustCompile(`^(//|\*\*|[=!<>]=|[-+*/%~<>=|.,:()\[\]{}])`)
)

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

type lexer struct {
	rest      string
	line      int
	lineStart bool
	tokens    []token
}

func lex(source string) []token {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l := &lexer{rest: strings.TrimSuffix(source, "\n"), line: 1, lineStart: true}
	for {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.emit(textToken, l.take(len(l.rest)))
			l.emit(endToken, "the end of the template")
			return l.tokens
		}
		l.textAndTag(at[0])
	}
}

func (l *lexer) emit(kind tokenKind, text string) {
	if kind != textToken || text != "" {
		l.tokens = append(l.tokens, token{kind, text, l.line})
	}
}

func (l *lexer) take(n int) (taken string) {
	taken, l.rest = l.rest[:n], l.rest[n:]
	l.line += strings.Count(taken, "\n")
	return taken
}

func (l *lexer) skip(prefix string) bool {
	found := strings.HasPrefix(l.rest, prefix)
	if found {
		l.take(len(prefix))
	}
	return found
}

func (l *lexer) skipSpace() { l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace))) }

func (l *lexer) textAndTag(textLength int) {
	text := l.take(textLength)
	opener := l.take(2)
	if l.skip("-") {
		text = strings.TrimRightFunc(text, isSpace)
	} else if !l.skip("+") && opener != "{{" {
		indent := strings.LastIndexByte(text, '\n') + 1
		if (indent > 0 || l.lineStart) && strings.TrimFunc(text[indent:], isSpace) == "" {
			text = text[:indent]
		}
	}
	l.emit(textToken, text)
	switch opener {
	case "{{":
		l.tag(opener, "}}")
	case "{%":
		l.tag(opener, "%}")
	default:
		end := strings.Index(l.rest, "#}")
		if end < 0 {
			fail("line %d: a comment is not closed", l.line)
		}
		if end > 0 && strings.Contains("+-", l.rest[end-1:end]) {
			end--
		}
		l.take(end)
		l.close("#}")
	}
}

// close consumes the end of a tag, if it is next, and the whitespace that goes with it.
func (l *lexer) close(closer string) bool {
	l.lineStart = false
	switch {
	case l.skip("-" + closer):
		l.skipSpace()
	case l.skip(closer):
		l.lineStart = closer != "}}" && l.skip("\n")
	default:
		return closer != "}}" && l.skip("+"+closer)
	}
	return true
}

func (l *lexer) tag(opener, closer string) {
	l.emit(symbolToken, opener)
	for braces := 0; ; {
		l.skipSpace()
		if braces <= 0 && l.close(closer) {
			l.emit(symbolToken, closer)
			return
		}
		if l.rest == "" {
			fail("line %d: %s is missing", l.line, closer)
		}
		if l.rest[0] == '\'' || l.rest[0] == '"' {
			l.emit(stringToken, l.quoted())
		} else if name := namePart.FindString(l.rest); name != "" {
			l.emit(nameToken, l.take(len(name)))
		} else if number := numeral.FindString(l.rest); number != "" {
			l.emit(numberToken, l.take(len(number)))
		} else if symbol := operators.FindString(l.rest); symbol != "" {
			braces += strings.Count(symbol, "{") - strings.Count(symbol, "}")
			l.emit(symbolToken, l.take(len(symbol)))
		} else {
			fail("line %d: unexpected %.1q", l.line, l.rest)
		}
	}
}

// quoted reads a string with Python's escapes.
func (l *lexer) quoted() string {
	quote := l.take(1)
	var out strings.Builder
	for !l.skip(quote) {
		switch {
		case l.rest == "":
			fail("line %d: a string is not closed", l.line)
		case l.skip("\\\n"):
		case l.skip(`\'`):
			out.WriteByte('\'')
		case l.rest[0] != '\\':
			out.WriteString(l.take(1))
		default:
			if char, _, tail, err := strconv.UnquoteChar(l.rest, '"'); err == nil {
				out.WriteRune(char)
				l.take(len(l.rest) - len(tail))
			} else {
				out.WriteString(l.take(1)) // an unknown escape keeps its backslash
			}
		}
	}
	return out.String()
}
