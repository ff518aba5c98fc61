"""Four customers of `support.py`, and the person who answers its questions. Start `langgraph dev` in this folder first.

The client is an ordinary one: it sends only `messages`, and prints what is streamed.
"""

import os
import sys

from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_sync_client

from judgment_graph import Workspace, resume_answered

URL = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:2024"
workspace, client = Workspace(os.environ.get("JUDGMENT_WORKSPACE") or ".judgment"), get_sync_client(url=URL)

for text in ("Refund $30 on A1.", "Refund $900 on A1.", "Refund $400 on B2.", "You will hear from my lawyer."):
    print(f"Customer: {text}")
    thread, input = client.threads.create()["thread_id"], {"messages": [{"role": "user", "content": text}]}
    for part in client.runs.stream(thread, "support", input=input, stream_mode="messages-tuple", durability="sync"):
        if part.event == "messages" and part.data[0]["type"] in ("ai", "AIMessageChunk") and part.data[0]["content"]:
            print(f"Support:  {part.data[0]['content']}")

for question in workspace.inbox.pending():  # In life, this is `judgment serve`.
    print(f"A person is asked about: {question.title}")
    if question.tool_call:
        workspace.inbox.answer(question.id, "edit", args={"order": "B2", "dollars": 350})
    else:
        workspace.inbox.answer(question.id, "reply", "I am sorry to hear that. Our manager will call you today.")
for state in resume_answered(RemoteGraph("support", url=URL), workspace).values():
    print(f"Support:  {state['messages'][-1]['content']}")
client.close()
