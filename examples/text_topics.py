"""Find topics in text: `python examples/text_topics.py [FILE]`, with one document per line.

Without a file, the documents are the paragraphs of Python's language reference.
"""

import sys
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from kmfast import KMeans

if len(sys.argv) > 1:
    documents = Path(sys.argv[1]).read_text(encoding="utf-8", errors="replace").splitlines()
else:
    paragraphs = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    documents = sorted(text for text in paragraphs if len(text) > 120 and text[0].isupper())

vectorizer = TfidfVectorizer(stop_words="english", min_df=2, token_pattern="[a-z]{3,}")
X = vectorizer.fit_transform(documents)
model = KMeans(12, metric="cosine", random_state=0).fit(X)

terms = vectorizer.get_feature_names_out()
typical = model.nearest_rows(X, members_only=True)[1][:, 0]
for cluster in np.argsort(-model.cluster_sizes_):
    center = model.sparse_centers_[[cluster]]
    top = terms[center.indices[np.argsort(-center.data)[:6]]]
    print(f"{model.cluster_sizes_[cluster]:6} documents: {', '.join(top)}")
    if typical[cluster] >= 0:
        print("      ", textwrap.shorten(documents[typical[cluster]], 90))
