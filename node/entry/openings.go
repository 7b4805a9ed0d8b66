package entry

import (
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text"
)

// openings begin the questions that a model makes up. Left to itself, it asks for little but advice. One that ends in a space
// takes a random word, which varies the topic, and the empty ones leave the model its own habits and languages.
var openings = []string{
	"", "", "", "", "What is", "What is the ", "What are the", "What are some", "What is the difference between", "What happens when", "Why do", "Why is ",
	"Why did", "How does", "How does a ", "How do I", "How do I ", "How can I", "How many", "Who was", "Where", "When", "Which", "Is it", "Should I",
	"Explain", "Explain how", "Explain why", "Explain ", "Describe the", "Describe a ", "Define ", "Compare", "Tell me about", "Tell me about the history of",
	"Give me", "Give me three", "List", "Suggest", "Plan a", "Summarize the", "Rewrite this sentence: \"The ", "Translate", "My ", "I am", "Imagine",
	"Write a", "Write a short", "Write a story about a ", "Tell me a story about", "Write a poem about ", "Write a paragraph about ", "Write an email to", "Write a letter",
	"Write a Python function that", "Write a Python function to", "Write a function in", "Write a program", "Write a SQL query", "In programming, what", "Show me the code to",
	"Solve", "Calculate the", "If a",
}

var plainWord = regexp.MustCompile(`^ \p{Ll}{5,}$`)

// randomOpening returns the first tokens of a question, which may be none.
func randomOpening(codec *text.Codec) ([]int32, error) {
	opening, takesWord := strings.CutSuffix(openings[rand.N(len(openings))], " ")
	for tries := 0; takesWord && tries < 100; tries++ {
		// A tokenizer gives the commoner words the lower numbers.
		if piece := codec.Piece(rand.Int32N(int32(min(codec.Size(), 16<<10)))); plainWord.MatchString(piece) {
			opening, takesWord = opening+piece, false
		}
	}
	if opening == "" {
		return nil, nil
	}
	tokens, err := codec.Encode(opening)
	return tokens[min(len(codec.Opening()), len(tokens)):], err
}
