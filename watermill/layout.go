package watermill

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/keyload/keyload/commands"
)

// asData returns a payload as keyload would store it, if it is JSON that keyload takes.
func asData(payload []byte) (compact []byte, ok bool) {
	probe := &commands.Enqueue{Queue: "probe", Data: bytes.Clone(payload)}
	err := (&commands.Mutation{Enqueue: probe}).Validate()
	return probe.Data, err == nil
}

var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[\w.+-]+|\S`)

const tokenMark = "."

// layoutOf keeps the white space of valid JSON, and only a mark for each token.
func layoutOf(payload []byte) string {
	return string(jsonToken.ReplaceAllLiteral(payload, []byte(tokenMark)))
}

// laidOut puts the white space back, unless data has lost its protected fields and no longer fits.
func laidOut(data []byte, layout string) []byte {
	tokens, gaps := jsonToken.FindAll(data, -1), strings.Split(layout, tokenMark)
	if len(gaps) != len(tokens)+1 {
		return data
	}
	payload := []byte(gaps[0])
	for i, token := range tokens {
		payload = append(append(payload, token...), gaps[i+1]...)
	}
	return payload
}
