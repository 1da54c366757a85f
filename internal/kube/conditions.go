package kube

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxMessages keeps the message of a condition short enough to read.
const maxMessages = 5

// TrueCondition returns a condition whose status is True. Its message is JoinMessages of the messages.
func TrueCondition[R ~string](conditionType string, reason R, messages ...string) metav1.Condition {
	return newCondition(conditionType, metav1.ConditionTrue, string(reason), messages)
}

// FalseCondition is TrueCondition with the status False.
func FalseCondition[R ~string](conditionType string, reason R, messages ...string) metav1.Condition {
	return newCondition(conditionType, metav1.ConditionFalse, string(reason), messages)
}

// UnknownCondition is TrueCondition with the status Unknown.
func UnknownCondition[R ~string](conditionType string, reason R, messages ...string) metav1.Condition {
	return newCondition(conditionType, metav1.ConditionUnknown, string(reason), messages)
}

func newCondition(kind string, status metav1.ConditionStatus, reason string, messages []string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: JoinMessages(messages)}
}

// JoinMessages makes one text of the first few messages, and counts the others.
func JoinMessages(messages []string) string {
	text := strings.Join(messages[:min(len(messages), maxMessages)], ". ")
	if more := len(messages) - maxMessages; more > 0 {
		text += fmt.Sprintf(". And %d more; run osc-ccm doctor", more)
	}
	return text
}
